"""The wire's own tests, through `kernel.asgi` mounted under a path in FastAPI."""

import inspect
import re

import pytest

from tests.net import test_access, test_limits, test_methods, test_principals, test_withdrawal
from tests.net.harness import on_hosts

pytestmark = pytest.mark.slow

# These are about a port, a certificate or a socket of the server's own.
OWN_PORT = ("listeners=", "tls=", "console_url", '"tls"', "buffered(")

for module in (test_access, test_limits, test_methods, test_principals, test_withdrawal):
    for name, test in vars(module).items():
        if name.startswith("test_") and inspect.iscoroutinefunction(test):
            source = inspect.getsource(test)
            if re.search(r"\b(served|shops)\(", source) and not any(word in source for word in OWN_PORT):
                globals()[name] = on_hosts("uvicorn", "hypercorn")(test)
del test
