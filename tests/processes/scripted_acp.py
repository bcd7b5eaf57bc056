"""An ACP agent that does what the last line of its prompt says. Usage: REPORTS [TRAIT...]"""

import json
import os
import signal
import sys
import time

reports, *traits = sys.argv[1:]
session = None


def report(**fields):
    with open(reports, "a") as pipe:
        pipe.write(json.dumps(fields) + "\n")


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def read():
    if not (line := sys.stdin.readline()):
        wedge()  # So that only a kill ends it.
    report(**(message := json.loads(line)))
    return message


def update(kind, to=None, **fields):
    params = {"sessionId": to or session, "update": {"sessionUpdate": kind, **fields}}
    send(method="session/update", params=params)


def say(text, kind="agent_message_chunk", to=None):
    update(kind, to, content={"type": "text", "text": text})


def call(id, kind="tool_call", **fields):
    update(kind, toolCallId=id, **fields)


def ask(id, kinds=("allow_always", "allow_once", "reject_always", "reject_once"), **fields):
    options = [{"kind": kind, "name": kind, "optionId": kind} for kind in kinds]
    tool_call = {"toolCallId": id, "title": "Edit", "rawInput": {"path": id}, **fields}
    params = {"sessionId": session, "toolCall": tool_call, "options": options}
    send(id=id, method="session/request_permission", params=params)


def choice():
    return read()["result"]["outcome"].get("optionId", "cancelled")


def end(reason="end_turn"):
    send(id=request["id"], result={"stopReason": reason})


def die(words):
    print(words, file=sys.stderr, flush=True)
    os._exit(3)


def wedge():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    report(wedged=os.getpid())
    time.sleep(200)
    os._exit(1)


report(pid=os.getpid(), cwd=os.getcwd(), token=os.environ.get("TURN_KERNEL_TOKEN"))
while True:
    request = read()
    method, params = request.get("method"), request.get("params")
    if f"wedge:{method}" in traits or os.path.exists(f"wedge-{method}"):
        wedge()
    elif f"die:{method}" in traits:
        die("no can do")
    elif f"refuse:{method}" in traits:
        send(id=request["id"], error={"code": -32000, "message": "Authentication required"})
    elif method == "initialize":
        capabilities = {
            "loadSession": "load" in traits,
            "sessionCapabilities": {"resume": {} if "resume" in traits else None},
            "promptCapabilities": {"image": "image" in traits},
        }
        version = 2 if "v2" in traits else 1
        send(id=request["id"], result={"protocolVersion": version, "agentCapabilities": capabilities})
    elif method == "session/new":
        session = f"conversation-{os.getpid()}"
        send(id=request["id"], result={"sessionId": session})
    elif method in ("session/load", "session/resume"):
        session = params["sessionId"]
        for _ in range(50 if method == "session/load" else 0):
            say("replayed")
        send(id=request["id"], result=None)
    elif method == "session/prompt":
        text = params["prompt"][0]["text"]
        restarted = "cut off by a restart" in text
        exec(text.rpartition("\n")[2])
