import pytest
import trio
import trio.testing

from tests.postgres import empty_store

from .rig import Rig


@pytest.fixture(params=["memory", "postgres"])
def url(request):
    return empty_store() if request.param == "postgres" else None


@pytest.fixture
def clock(url):
    """It takes effect only in a test that names it."""
    return None if url else trio.testing.MockClock(autojump_threshold=0)


@pytest.fixture
async def rig(url, nursery):
    rig = Rig(nursery, url)
    yield rig
    with trio.CancelScope(shield=True):
        await rig.close()
