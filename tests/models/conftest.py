import os

import pytest

from kernel.agents.assistant import replies
from kernel.core.backoff import Backoff


@pytest.fixture(params=["openai", "anthropic", "responses"])
def dialect(request):
    return request.param


@pytest.fixture(autouse=True)
def no_real_provider(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr(replies, "BACKOFF", Backoff(0, 0))
