"""A model on loopback with the APIs of OpenAI, Anthropic and Gemini, that runs commands when told to."""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

BEFORE, AFTER = "I will run it.", "That is done."


class Model(ThreadingHTTPServer):
    """The next request that offers a shell is answered with a call of `command`, if that is set."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.command = None
        self.requests = []  # Those that offer a shell. The others ask for titles and the like.
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def handle_error(self, request, address):
        """An agent that is killed leaves its request unfinished."""


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        shell, events = next(api for path, api in APIS.items() if path in self.path)
        command = None
        if f'"name": "{shell}"' in json.dumps(body.get("tools", [])):
            self.server.requests.append(json.dumps(body.get("messages") or body["contents"]))
            command, self.server.command = self.server.command, None
        call = command and (shell, {"command": command, "description": "A test"})
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in events(BEFORE if call else AFTER, call, uuid.uuid4().hex):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())


def openai(text, call, id):
    delta = {"role": "assistant", "content": text}
    yield {"id": id, "choices": [{"index": 0, "delta": delta}]}
    if call:
        function = {"name": call[0], "arguments": json.dumps(call[1])}
        calls = [{"index": 0, "id": id, "type": "function", "function": function}]
        yield {"id": id, "choices": [{"index": 0, "delta": {"tool_calls": calls}}]}
    yield {
        "id": id,
        "choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls" if call else "stop"}],
    }


def anthropic(text, call, id):
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{id}", "type": "message", "role": "assistant", "model": "m", "content": []}
    yield {"type": "message_start", "message": message | {"usage": usage}}
    blocks = [({"type": "text", "text": ""}, {"type": "text_delta", "text": text})]
    if call:
        use = {"type": "tool_use", "id": f"toolu_{id}", "name": call[0], "input": {}}
        blocks.append((use, {"type": "input_json_delta", "partial_json": json.dumps(call[1])}))
    for index, (block, delta) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": "tool_use" if call else "end_turn"},
        "usage": usage,
    }
    yield {"type": "message_stop"}


def gemini(text, call, id):
    parts = [{"text": text}] + ([{"functionCall": {"name": call[0], "args": call[1]}}] if call else [])
    yield {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}]}


APIS = {
    "/chat/completions": ("bash", openai),
    "/messages": ("Bash", anthropic),
    "/models/": ("run_shell_command", gemini),
}
