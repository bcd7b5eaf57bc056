import os

import pytest

from kernel.agents import replies


@pytest.fixture(params=["openai", "anthropic"])
def dialect(request):
    return request.param


@pytest.fixture(autouse=True)
def no_real_provider(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_")):
            monkeypatch.delenv(name)


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr(replies, "FIRST_DELAY_SECONDS", 0)
