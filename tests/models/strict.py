"""What each provider refuses, plus the strictest habits of compatible servers."""

import base64
import hashlib
import json
import re

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def arrays_have_items(value):
    if isinstance(value, dict):
        return (value.get("type") != "array" or "items" in value) and arrays_have_items([*value.values()])
    return not isinstance(value, list) or all(map(arrays_have_items, value))


def check_tools(names, schemas):
    assert len(set(names)) == len(names), "tool names must be unique"
    assert all(re.fullmatch(r"[a-zA-Z_][\w-]{0,63}", name, re.ASCII) for name in names), "bad tool name"
    assert not any(schema.keys() & {"anyOf", "oneOf", "allOf", "not", "enum"} for schema in schemas)
    assert all(map(arrays_have_items, schemas)), "an array's schema needs items"
    assert all(schema["type"] == "object" and "properties" in schema for schema in schemas), "bad schema"


def check_openai(body):
    assert body["stream"] is True and body["model"]
    assert body.get("tools", True), "tools must not be empty"
    functions = [tool["function"] for tool in body.get("tools", [])]
    check_tools([f["name"] for f in functions], [f["parameters"] for f in functions])
    assert len(functions) <= 128, "too many tools"
    messages = body["messages"][body["messages"][0]["role"] == "system" :]
    assert messages[0]["role"] == "user" and messages[-1]["role"] in ("user", "tool"), (
        "bad first or last role"
    )
    seen, waiting, previous = set(), [], None
    for message in messages:
        role, content = message["role"], message["content"]
        assert role == "tool" or (role in ("user", "assistant") and role != previous), "roles must alternate"
        assert (previous, role) != ("tool", "user"), "a user message straight after a result"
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
                match part:
                    case {"image_url": {"url": url}} | {"file": {"file_data": url, "filename": str()}}:
                        assert url.startswith("data:")
                    case _:
                        assert part["type"] == "text" and part["text"].strip()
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
        contents = [block["content"] for block in results]
        assert all((c if isinstance(c, str) else c[0]["text"]).strip() for c in contents), "an empty result"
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
                case "user", "document":
                    assert block["source"].keys() == {"type", "media_type", "data"}
                    assert block["source"]["media_type"] == "application/pdf"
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


def check_responses(body):
    assert body["stream"] is True and body["store"] is False and body["model"]
    tools, items = body.get("tools", []), body["input"]
    check_tools([tool["name"] for tool in tools], [tool["parameters"] for tool in tools])
    assert len(tools) <= 128 and all(tool["strict"] is False for tool in tools)
    ids = [item["id"] for item in items if "id" in item]
    assert len(set(ids)) == len(ids), "a duplicate item"
    seen, waiting = set(), []
    for item, following in zip(items, [*items[1:], {}], strict=True):
        match item:
            case {"type": "reasoning"}:
                assert item["encrypted_content"] and following.get("id"), "reasoning without what followed it"
            case {"type": "function_call", "call_id": id}:
                assert id not in seen and NAME.fullmatch(item["name"])
                assert isinstance(json.loads(item["arguments"]), dict)
                seen.add(id)
                waiting.append(id)
            case {"type": "function_call_output"}:
                assert waiting.pop(0) == item["call_id"] and item["output"]
            case _:
                assert item["role"] in ("user", "assistant") and item["content"] and not waiting
                assert item["role"] == "user" or item["type"] == "message"
    assert not waiting and items[0]["role"] == "user" and items[-1].get("role") != "assistant"
