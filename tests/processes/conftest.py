import os

import pytest

from .support import Reports


@pytest.fixture
def reports(tmp_path):
    reports = Reports(tmp_path / "reports")
    yield reports
    os.close(reports.fd)
