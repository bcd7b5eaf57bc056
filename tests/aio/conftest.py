import asyncio
import inspect

import pytest
import trio

from tests.both_loops import under_asyncio


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The async tests in this folder are asyncio code."""
    for item in items:
        if item.path.parent.name == "aio" and inspect.iscoroutinefunction(item.obj):
            item.obj = under_asyncio(item.obj)


@pytest.fixture(autouse=True)
def nothing_is_left_behind(caplog):
    yield
    assert not trio.lowlevel.in_trio_run()
    assert not [record.message for record in caplog.get_records("call") if record.name == asyncio.__name__]
