"""These tests drive real programs, from the npm folder that TURN_KERNEL_REAL_AGENTS names."""

import os
from pathlib import Path

import pytest


@pytest.fixture
def programs():
    if not (folder := os.environ.get("TURN_KERNEL_REAL_AGENTS")):
        pytest.skip("TURN_KERNEL_REAL_AGENTS is not set (see docs/verification.md)")
    return Path(folder, "node_modules", ".bin").resolve()
