import pytest

from tests.runtime.machine import Machine


@pytest.fixture
def machine():
    return Machine()
