"""What each provider refuses, plus the strictest habits of compatible servers."""

import base64
import hashlib
import json
import re

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def check_tools(names, schemas):
    assert len(set(names)) == len(names), "tool names must be unique"
    assert all(NAME.fullmatch(name) for name in names), "bad tool name"
    assert all(schema["type"] == "object" and "properties" in schema for schema in schemas), "bad schema"


def check_openai(body):
    assert body["stream"] is True and body["model"]
    assert body.get("tools", True), "tools must not be empty"
    functions = [tool["function"] for tool in body.get("tools", [])]
    check_tools([f["name"] for f in functions], [f["parameters"] for f in functions])
    messages = body["messages"][body["messages"][0]["role"] == "system" :]
    assert messages[0]["role"] == "user" and messages[-1]["role"] in ("user", "tool"), (
        "bad first or last role"
    )
    seen, waiting, previous = set(), [], None
    for message in messages:
        role, content = message["role"], message["content"]
        assert role == "tool" or (role in ("user", "assistant") and role != previous), "roles must alternate"
        previous = role
        if role == "tool":
            assert waiting and waiting.pop(0) == message["tool_call_id"], "a result without its call"
        else:
            assert not waiting, "a call without its result"
        for call in message.get("tool_calls", []):
            assert re.fullmatch(r"[a-zA-Z0-9]{9}", call["id"]) and call["id"] not in seen, "bad call id"
            assert NAME.fullmatch(call["function"]["name"]), "bad name in a call"
            assert isinstance(json.loads(call["function"]["arguments"]), dict), "arguments must be an object"
            seen.add(call["id"])
            waiting.append(call["id"])
        assert message.get("tool_calls", True), "tool_calls must not be empty"
        if isinstance(content, list):
            assert role == "user" and content
            for part in content:
                assert (
                    part["text"].strip()
                    if part["type"] == "text"
                    else part["image_url"]["url"][:5] == "data:"
                )
        else:
            assert "tool_calls" in message if content is None else content.strip(), "an empty message"
    assert not waiting, "a call without its result"


def sign(body, before, thinking):
    """A signature that binds thinking to its own text and to everything that came before it."""
    bound = [body["model"], body.get("system"), body.get("tools"), before, thinking]
    return hashlib.sha256(json.dumps(bound, sort_keys=True).encode()).hexdigest()


def check_anthropic(body):
    assert body["stream"] is True and body["model"] and body["max_tokens"] > 0
    assert None not in body.values()
    tools = body.get("tools", [])
    check_tools([tool["name"] for tool in tools], [tool["input_schema"] for tool in tools])
    messages = body["messages"]
    roles = [message["role"] for message in messages]
    assert roles == ["user", "assistant"] * (len(roles) // 2) + ["user"], "roles must alternate"
    seen, waiting = set(), []
    for number, message in enumerate(messages):
        blocks = message["content"]
        assert blocks, "an empty message"
        results = [block for block in blocks if block["type"] == "tool_result"]
        assert [block["tool_use_id"] for block in results] == waiting, "each call needs exactly one result"
        assert blocks[: len(results)] == results, "results must come first"
        assert all(block["content"].strip() for block in results), "an empty result"
        waiting = []
        for block in blocks[len(results) :]:
            match message["role"], block["type"]:
                case _, "text":
                    assert block["text"].strip(), "an empty text block"
                case "user", "image":
                    assert (
                        block["source"]["media_type"] in IMAGE_TYPES and block["source"]["type"] == "base64"
                    )
                    assert base64.b64decode(block["source"]["data"], validate=True)
                case "assistant", "tool_use":
                    assert NAME.fullmatch(block["id"]) and block["id"] not in seen, "bad call id"
                    assert NAME.fullmatch(block["name"]) and isinstance(block["input"], dict), "bad call"
                    seen.add(block["id"])
                    waiting.append(block["id"])
                case "assistant", "thinking":
                    assert block["signature"] == sign(body, messages[:number], block["thinking"]), (
                        "bad signature"
                    )
                case other:
                    assert other == ("assistant", "redacted_thinking") and block["data"], f"bad block {other}"
