"""Scripts that run in the peers' own environment. None of them may report to anyone."""

import os

for name in [name for name in os.environ if name.startswith(("SMOO", "OTEL_", "LANGSMITH_", "LANGCHAIN_"))]:
    del os.environ[name]
os.environ["RESTATE_DISABLE_TELEMETRY"] = "true"
