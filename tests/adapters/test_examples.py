"""The examples, and a framework that is not installed."""

import runpy
from pathlib import Path

import pytest

import kernel
from tests.adapters.frameworks import across_a_restart
from tests.adapters.model import calls, serving

MODELS = {"pydantic_ai": "openai-chat:m", "openai_agents": "m", "langchain": "openai:m"}


@pytest.mark.slow
async def test_the_example_refunds_after_a_restart(framework, monkeypatch, tmp_path):
    replies = [calls(("refund", {"order": "A", "amount": 24}))]
    if framework == "openai_agents":
        import agents

        agents.set_tracing_disabled(True)
        monkeypatch.setattr("agents.models._openai_shared._use_responses_by_default", False)
        replies.insert(0, calls(("transfer_to_billing", {})))
    async with serving({"hi": replies}) as model:
        for name, value in (
            ("MODEL", MODELS[framework]),
            ("OPENAI_BASE_URL", model.url),
            ("OPENAI_API_KEY", "k"),
        ):
            monkeypatch.setenv(name, value)
        example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"with_{framework}.py"))
        turn, _ = await across_a_restart(example["agent"], tmp_path)
    assert (turn.text, model.results()[-1]) == ("Done.", "refunded 24 on A to s")


def test_a_missing_framework_names_its_extra(monkeypatch):
    monkeypatch.setattr(kernel.adapters, "find_spec", lambda name: None)
    with pytest.raises(kernel.MissingExtra, match="'openai-agents' extra"):
        kernel.adapters.from_openai_agents  # noqa: B018
