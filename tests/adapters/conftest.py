import inspect
import os

import pytest

from tests.both_loops import under_asyncio


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The async tests in this folder are asyncio code."""
    for item in items:
        if item.path.parent.name == "adapters" and inspect.iscoroutinefunction(item.obj):
            item.obj = under_asyncio(item.obj)


@pytest.fixture(params=["pydantic_ai", "openai_agents", "langchain"])
def framework(request):
    return request.param


@pytest.fixture(autouse=True)
def nothing_leaves_the_machine(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "LANGSMITH_", "LANGCHAIN_", "LOGFIRE_")) or name.lower().endswith(
            "_proxy"
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("PYDANTIC_AI_NO_BANNER", "1")
