"""Scripted ACP children. Each input is the code that `scripted_acp.py` runs for that prompt."""

import os
import shlex
import signal
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest
import trio

import kernel
from kernel.agents import stdio
from tests.support import first, until

from .support import HERE, alive, doomed_kernel, gone, run

HELLO = "say('hello'); end()"


def scripted(reports, *traits):
    return shlex.join([sys.executable, "-S", str(HERE / "scripted_acp.py"), reports.path, *traits])


def sent(reports, method):
    return [report["params"] for report in reports.all("method") if report["method"] == method]


def prompts(reports):
    return [params["prompt"][0]["text"] for params in sent(reports, "session/prompt")]


def pids(reports):
    return [report["pid"] for report in reports.all("pid")]


@pytest.fixture
def boot(reports, tmp_path):
    @asynccontextmanager
    async def boot(*traits, store=":memory:", limits=None, wrap=lambda agent: agent, **options):
        agent = wrap(kernel.AcpAgent(scripted(reports, *traits), **options))
        async with kernel.open_kernel(
            agent, store=store, roots=tmp_path, limits=limits or kernel.Limits()
        ) as k:
            yield k, await k.session("s")
        assert not any(map(alive, pids(reports)))

    return boot


async def test_a_session_keeps_its_own_child_warm(boot, reports, monkeypatch):
    monkeypatch.setenv("TURN_KERNEL_TOKEN", "hunter2")
    async with boot() as (k, session):
        record = await run(
            session,
            "say('hm', 'agent_thought_chunk'); say('a'); say('b'); end(); say('late'); report(late=1)",
        )
        assert (record.status, record.text, record.reasoning) == ("completed", "ab", "hm")
        await reports.next("late")
        await trio.testing.wait_all_tasks_blocked()
        assert (await run(session, f"say('stray', to='other'); {HELLO}")).text == "hello"
        assert (await run(session, HELLO)).text == "hello"
        assert len(pids(reports)) == 1 and prompts(reports)[2] == HELLO
        await run(await k.session("other"), HELLO)
    assert [report["token"] for report in reports.all("pid")] == [None, None]


async def test_tool_calls_become_calls(boot):
    script = (
        "call('a', title='Read\\nit', rawInput={}); call('a', 'tool_call_update', rawInput={'path': 'x'});"
        "call('a', 'tool_call_update',"
        " content=[{'type': 'content', 'content': {'type': 'text', 'text': 'y'}}]);"
        "call('a', 'tool_call_update', status='completed');"
        "call('a', title='Again', name='bash', status='failed', rawOutput={'code': 1});"
        "call('b', title='é' * 999, rawInput='x' * 2_000_000, status='completed', rawOutput='cut \\ud83d');"
        "call('c', title='Left running', status='in_progress'); call('d', title='', status=[]); end()"
    )
    async with boot() as (_, session):
        record = await run(session, script)
    assert record.status == "completed"
    assert "limit" in record.calls[2].args.pop("omitted")
    assert [(call.name, call.args, call.status, call.result) for call in record.calls] == [
        ("Read it", {"path": "x"}, "completed", "y"),
        ("bash", {}, "failed", {"code": 1}),
        ("é" * 128, {}, "completed", "cut ?"),
        ("Left running", {}, "interrupted", None),
        ("tool", {}, "skipped", None),
    ]


@pytest.mark.parametrize(
    ("kinds", "answer", "chosen", "status"),
    [
        ("", True, "allow_once", "completed"),
        ("", False, "reject_once", "denied"),
        (", ['allow_always']", True, "allow_always", "completed"),
        (", ['allow_always']", False, "cancelled", "denied"),
    ],
)
async def test_permission_requests_become_confirmations(boot, kinds, answer, chosen, status):
    script = f"ask('f'{kinds}); say(choice()); call('f', 'tool_call_update', status='completed'); end()"
    async with boot() as (_, session):
        turn_id = await session.send(script)
        ask = await first(session, kernel.AskOpened)
        assert ask.prompt.startswith('Allow Edit with {"path":"f"}')
        assert ("from now on" in ask.prompt) == bool(kinds)
        await session.answer(ask.ask_id, answer)
        record = await session.wait(turn_id)
    assert (record.text, record.calls[0].status, record.calls[0].id) == (chosen, status, ask.call_id)


async def test_open_asks_hold_up_nothing_and_can_be_withdrawn(boot):
    script = (
        "ask('a'); ask('b'); say('both '); say(choice());"
        "send(method='$/cancel_request', params={'requestId': 'a'}); say(choice());"
        "send(id=7, method='fs/read_text_file', params={}); say(str(read()['error']['code']));"
        "ask('c'); end()"
    )
    async with boot() as (_, session):
        turn_id = await session.send(script)
        await first(session, kernel.TextAdded)
        await session.answer((await first(session, kernel.AskOpened, call_id=f"{turn_id}.2")).ask_id, True)
        assert (await session.wait(turn_id)).text == "both allow_oncecancelled-32601"
        assert (await run(session, HELLO)).text == "hello"


async def test_cancel_reaches_the_agent_and_answers_its_permission_request(boot, reports):
    async with boot("resume") as (_, session):
        turn_id = await session.send("ask('f'); read(); read(); end()")
        await first(session, kernel.AskOpened)
        await session.cancel(turn_id)
        await reports.next("method", "session/cancel")
        assert (await reports.next("result"))["result"] == {"outcome": {"outcome": "cancelled"}}
        assert (await session.wait(turn_id)).calls[0].status == "skipped"
        assert (await run(session, HELLO)).text == "hello"
    assert len(sent(reports, "session/resume")) == 1


@pytest.mark.parametrize("unwound", [False, True])
@pytest.mark.parametrize("answer", ["None", "end('cancelled')"])
async def test_output_from_a_cancelled_prompt_never_lands_in_the_next_turn(boot, reports, answer, unwound):
    script = f"say('old'); read(); {answer}; [(say('old'), time.sleep(0.002)) for _ in range(99999)]"
    async with boot("load") as (_, session):
        turn_id = await session.send(script)
        await first(session, kernel.TextAdded)
        if unwound:
            await session.cancel(turn_id)
            await trio.testing.wait_all_tasks_blocked()
        record = await run(session, f"time.sleep(0.05); {HELLO}", if_busy="interrupt")
        assert (record.status, record.text) == ("completed", "hello")
        assert not alive(pids(reports)[0])


async def test_stop_never_respawns_a_dead_child(boot, reports):
    async with boot() as (_, session):
        turn_id = await session.send("wedge()")
        os.kill((await reports.next("wedged"))["wedged"], signal.SIGKILL)
        await session.cancel(turn_id)
        await session.wait(turn_id)
        await session.cancel(turn_id)
        await trio.testing.wait_all_tasks_blocked(0.2)
    assert len(pids(reports)) == 1


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (
            "die('out of memory, key ' + os.environ['MY_KEY'])",
            "status 3. Its last error output:\nout of memory",
        ),
        ("print('oh', file=sys.stderr); print('<html>', flush=True)", "'<html>'. Its last error output:\noh"),
        ("print('[]', flush=True)", "not its protocol"),
        ("die(os.environ['MY_KEY'] + ' ' + 'x' * 1990)", "xxx"),
        ("print('x' * 291 + os.environ['MY_KEY'], flush=True)", "xxx"),
        ("send(id=[], result=1)", "not its protocol"),
        ("print('x' * 200_000, end='', flush=True)", "a line of more than"),
        ("os.close(1); wedge()", "closed its output"),
        ("[send(id=n, method='x') for n in range(99999)]", "stopped reading"),
        ("send(id=request['id'], error={'code': 1, 'message': 'No credit'})", "session/prompt: No credit"),
        ("end('max_tokens')", "stopped early: max_tokens"),
    ],
)
async def test_a_faulty_child_fails_that_turn_alone(boot, monkeypatch, script, words):
    monkeypatch.setattr(stdio, "LINE_BYTES", 100_000)
    async with boot(env={"MY_KEY": "sk-hunter2"}) as (_, session):
        record = await run(session, f"say('so far'); {script}")
        assert (record.status, record.text) == ("failed", "so far")
        assert record.error.startswith("ProcessFailed: ") and words in record.error
        assert "hunter" not in record.error
        assert (await run(session, HELLO)).text == "hello"


@pytest.mark.parametrize(
    ("trait", "words"),
    [
        ("die:initialize", "no can do"),
        ("refuse:session/new", "Authentication required"),
        ("v2", "version 2 of ACP"),
    ],
)
async def test_a_failed_start_says_why(boot, trait, words):
    async with boot(trait) as (_, session):
        assert words in (await run(session, HELLO)).error


async def test_an_agent_that_answers_with_an_error_stays_warm(boot, reports):
    async with boot() as (_, session):
        assert (await run(session, "end('refusal')")).status == "failed"
        assert (await run(session, HELLO)).text == "hello"
    assert len(pids(reports)) == 1


async def test_a_missing_program_fails_the_turn():
    async with kernel.open_kernel(kernel.AcpAgent("no-such-agent --acp"), store=":memory:") as k:
        assert "cannot start 'no-such-agent'" in (await run(await k.session(), "hi")).error


async def test_start_up_is_bounded_and_blocks_no_other_session(boot, reports, tmp_path, mock_clock):
    mock_clock.rate = 1
    (tmp_path / "slow").mkdir()
    (tmp_path / "slow" / "wedge-initialize").touch()
    async with boot() as (k, session):
        await session.set_directory("slow")
        turn_id = await session.send(HELLO)
        pid = (await reports.next("wedged"))["wedged"]
        assert (await run(await k.session(), HELLO)).text == "hello"
        mock_clock.jump(60)
        assert "did not start within 60 s" in (await session.wait(turn_id)).error
        await gone(pid)


async def test_cancel_during_start_up_kills_the_child(boot, reports):
    async with boot("wedge:session/new") as (_, session):
        turn_id = await session.send(HELLO)
        pid = (await reports.next("wedged"))["wedged"]
        await session.cancel(turn_id)
        await gone(pid)


async def test_an_idle_child_is_reaped_and_resumed(boot, reports, mock_clock):
    mock_clock.rate = 1
    async with boot("resume") as (_, session):
        await run(session, HELLO)
        mock_clock.jump(600)
        await gone(*pids(reports))
        assert (await run(session, HELLO)).text == "hello"
    assert prompts(reports) == [HELLO, HELLO]


async def test_twenty_wedged_children_need_no_time_to_shut_down(boot, reports, mock_clock):
    async with boot() as (k, _):
        for _ in range(20):
            await (await k.session()).send("wedge()")
        for _ in range(20):
            await reports.next("wedged")
        assert await k.close() == []  # The clock stands still, so no grace period has been waited out.


@pytest.mark.parametrize(
    ("traits", "method"),
    [(["resume", "load"], "session/resume"), (["load"], "session/load"), ([], "session/new")],
)
async def test_after_sigkill_the_turn_goes_on_in_a_new_child(boot, reports, tmp_path, traits, method):
    store = tmp_path / "sessions.db"
    async with boot(*traits, store=store) as (_, session):
        await run(session, "say('blue'); end()")
    script = "(say('again'), end()) if restarted else (call('a', title='rm', status='in_progress'), wedge())"
    async with doomed_kernel(tmp_path, "acp", scripted(reports, *traits), script, "CallStarted") as turn_id:
        pid = (await reports.next("wedged"))["wedged"]
    await gone(pid)
    async with boot(*traits, store=store) as (_, session):
        record = await session.wait(turn_id)
    assert (record.status, record.text, record.attempts) == ("completed", "again", 2)
    assert [call.status for call in record.calls] == ["interrupted"]
    opening, prompt = reports.all("method")[-2], prompts(reports)[-1]
    assert opening["method"] == method
    assert opening["params"].get("sessionId") == (f"conversation-{pids(reports)[0]}" if traits else None)
    assert prompt.count(script) == 1 and ("blue" in prompt) == (not traits)


async def test_a_conversation_that_cannot_be_resumed_is_retold(boot, reports):
    async with boot("load", "refuse:session/load") as (_, session):
        await run(session, "call('a', title='deploy', status='in_progress'); die('')")
        assert (await run(session, HELLO)).text == "hello"
    assert '"name":"deploy"' in prompts(reports)[1] and "outcome unknown" in prompts(reports)[1]


async def test_a_conversation_that_kills_the_agent_is_not_tried_twice(boot):
    async with boot("load", "die:session/load") as (_, session):
        records = [await run(session, script) for script in ("die('')", HELLO, HELLO)]
    assert [record.status for record in records] == ["failed", "failed", "completed"]


async def test_turns_that_the_agent_missed_are_retold_once(boot, reports):
    def wrap(acp):
        return lambda turn: turn.say("not the agent") if turn.input == "aside" else acp(turn)

    async with boot(wrap=wrap) as (_, session):
        for text in ("say('blue'); end()", "aside", HELLO, HELLO):
            await run(session, text)
    _, caught_up, plain = prompts(reports)
    assert "not the agent" in caught_up and "blue" not in caught_up and plain == HELLO


async def test_neither_a_withdrawn_message_nor_one_that_jumped_the_queue_is_retold(boot, reports):
    async with boot("resume") as (_, session):
        await session.send("say('busy'); read(); end()")
        await first(session, kernel.TextAdded)
        await session.cancel(await session.send("withdrawn"))
        queued = await session.send(HELLO)
        await session.send("say('urgent'); end()", if_busy="interrupt")
        await session.wait(queued)
        await run(session, HELLO)
    assert "withdrawn" not in str(prompts(reports)) and prompts(reports)[2:] == [HELLO, HELLO]


async def test_an_agent_that_cannot_resume_is_told_what_its_lost_attempt_did(boot, reports, tmp_path):
    script = (
        "restarted or (call('a', title='Migrate', status='completed'),"
        " call('b', title='Deploy', status='in_progress'), say('so far'), wedge()); end()"
    )
    async with boot(store=tmp_path / "s.db") as (_, session):
        turn_id = await session.send(script)
        await first(session, kernel.TextAdded)
    async with boot(store=tmp_path / "s.db") as (_, session):
        assert (await session.wait(turn_id)).status == "completed"
    told, _, request = prompts(reports)[1].rpartition("\n")
    assert request == script and script not in told
    assert '"Migrate","arguments":{},"status":"completed"' in told
    assert '"Deploy","arguments":{},"status":"cut off while it ran; outcome unknown"' in told


async def test_a_key_that_the_agent_prints_is_not_stored(boot, monkeypatch):
    monkeypatch.setenv("STRIPE", "hunter2")
    env = {"GEMINI_API_KEY": "hunter2-0123456789", "SSH_KEY_FILE": "/home/ada/.ssh/id"}
    printed = "os.environ['GEMINI_API_KEY'] + ' ' + os.environ['SSH_KEY_FILE'] + os.environ.get('STRIPE', '')"
    async with boot(env=env) as (_, session):
        record = await run(session, f"call('env', status='completed', rawOutput={printed}); end()")
    assert record.calls[0].result == "[secret] /home/ada/.ssh/id"


async def test_a_new_directory_or_a_fork_gets_a_new_conversation(boot, reports, tmp_path):
    (inner := tmp_path.resolve() / "inner").mkdir()
    async with boot("resume") as (_, session):
        fork = await session.fork((await run(session, "say('blue'); end()")).id)
        await session.set_directory(inner)
        await run(session, HELLO)
        assert not alive(pids(reports)[0])
        await run(fork, HELLO)
    places = [str(inner.parent), str(inner), str(inner.parent)]
    assert [params["cwd"] for params in sent(reports, "session/new")] == places
    assert [report["cwd"] for report in reports.all("pid")] == places
    assert all("blue" in prompt for prompt in prompts(reports))


async def test_a_relative_script_is_found_from_any_directory(reports, tmp_path, monkeypatch):
    monkeypatch.chdir(HERE)
    agent = kernel.AcpAgent([sys.executable, "scripted_acp.py", reports.path])
    async with kernel.open_kernel(agent, store=":memory:", roots=tmp_path) as k:
        assert (await run(await k.session(), HELLO)).text == "hello"


async def test_parallel_sub_agents_have_a_child_each_and_leave_none(boot, reports):
    def wrap(acp):
        async def agent(turn):
            async def work(name):
                await turn.say(
                    await turn.delegate(acp, f"ask('f'); choice(); say('{name}'); end()", name=name)
                )

            async with trio.open_nursery() as nursery:
                for name in "ab":
                    nursery.start_soon(work, name)

        return agent

    async with boot(wrap=wrap) as (_, session):
        turn_id = await session.send("go")
        async with session.subscribe(turn=turn_id) as events:
            for ask in [await until(events, kernel.AskOpened) for _ in "ab"]:
                await session.answer(ask.ask_id, True)
        record = await session.wait(turn_id)
        await gone(*pids(reports))
    assert sorted(record.text) == ["a", "b"] and len(pids(reports)) == 2
    assert len({call.slice for call in record.calls if call.kind == "external"}) == 2


async def test_images_go_only_to_an_agent_that_takes_them(boot, reports):
    images = [kernel.Image("image/png", b"png")]
    async with boot() as (_, session):
        assert "does not take images" in (await run(session, HELLO, images=images)).error
    async with boot("image") as (_, session):
        await run(session, HELLO, images=images)
    block = sent(reports, "session/prompt")[0]["prompt"][1]
    assert block == {"type": "image", "mimeType": "image/png", "data": "cG5n"}


async def test_files_reach_the_agent_or_fail_the_turn(boot, reports):
    async with boot() as (_, session):
        await run(session, HELLO, files=[kernel.File("a.csv", "text/csv", b"1,2")])
        pdf = kernel.File("a b.pdf", "application/pdf", b"%PDF-1")
        assert "takes no PDF, such as 'a b.pdf'" in (await run(session, HELLO, files=[pdf])).error
    assert '<file name="a.csv">\n1,2\n</file>' in str(sent(reports, "session/prompt")[0]["prompt"][1]["text"])


async def test_the_example_server_answers_and_stops_on_ctrl_c(reports, tmp_path):
    argv = [sys.executable, HERE.parents[1] / "examples/coding_agent.py", scripted(reports), "--port", "0"]
    env = os.environ | {"TURN_KERNEL_TOKEN": "a-token-for-this-test"}
    server = await trio.lowlevel.open_process(argv, cwd=tmp_path, env=env, stdout=subprocess.PIPE)
    try:
        url = (await server.stdout.receive_some()).decode().split()[2]
        async with kernel.connect(url, token=env["TURN_KERNEL_TOKEN"]) as k:
            assert (await run(await k.session(), HELLO)).text == "hello"
        server.send_signal(signal.SIGINT)
        assert await server.wait() == 0
    finally:
        server.kill()
        await server.stdout.aclose()
    assert not alive(*pids(reports))


# As opencode reports one.
SHELL = (
    "call('a', title='bash', rawInput={'cwd': '.'});"
    "call('a', 'tool_call_update', status='in_progress', title='ls', rawInput={'command': 'ls'});"
)


async def test_a_call_has_its_final_arguments_and_has_not_started_while_it_asks(boot):
    async with boot() as (_, session):
        (call,) = (
            await run(session, SHELL + "call('a', 'tool_call_update', status='completed'); end()")
        ).calls
        assert (call.name, call.args, call.status) == ("bash", {"command": "ls"}, "completed")
        turn_id = await session.send(SHELL + "ask('a'); read(); read(); end()")
        await first(session, kernel.AskOpened)
        await session.cancel(turn_id)
        assert [call.status for call in (await session.wait(turn_id)).calls] == ["skipped"]


async def test_separate_messages_do_not_run_together(boot):
    chunk = "update('agent_message_chunk', messageId='{}', content={{'type': 'text', 'text': '{}'}});".format
    script = "say('A'); say('a'); call('x'); say('B\\n');" + chunk(1, "b") + chunk(2, "C") + chunk(2, "c")
    async with boot() as (_, session):
        assert (await run(session, script + "call('y'); say(''); end()")).text == "Aa\n\nB\nb\n\nCc"


@pytest.mark.parametrize("ending", ["stop", "crash", "restart"])
async def test_an_agent_that_resumes_is_still_told_what_was_cut_off(boot, reports, tmp_path, ending):
    last = "die('')" if ending == "crash" else "wedge()"
    script = f"restarted or (call('a', title='Deploy', status='in_progress'), say('so far'), {last}); end()"
    async with boot("resume", store=tmp_path / "s.db") as (_, session):
        turn_id = await session.send(script)
        await first(session, kernel.TextAdded)
        if ending != "restart":
            await (session.cancel if ending == "stop" else session.wait)(turn_id)
    async with boot("resume", store=tmp_path / "s.db") as (_, session):
        await run(session, HELLO)
        await run(session, HELLO)
    assert '"Deploy","arguments":{},"status":"cut off while it ran' in prompts(reports)[1]
    assert prompts(reports)[-1] == HELLO and len(sent(reports, "session/new")) == 1


async def test_silence_has_a_deadline_unless_a_call_runs_or_a_question_is_open(boot, reports, mock_clock):
    mock_clock.rate = 1
    script = (
        "ask('a'); choice(); report(running=1); open('go').read();"
        "call('a', 'tool_call_update', status='completed'); say('then'); wedge()"
    )

    async def hours_pass():
        await trio.testing.wait_all_tasks_blocked(0.05)
        mock_clock.jump(7200)
        await trio.testing.wait_all_tasks_blocked(0.05)

    os.mkfifo(go := os.path.join(os.path.dirname(reports.path), "go"))
    async with boot() as (_, session):
        turn_id = await session.send(script)
        ask = await first(session, kernel.AskOpened)
        await hours_pass()
        await session.answer(ask.ask_id, True)
        await reports.next("running")
        await hours_pass()
        await trio.Path(go).write_text("")
        await first(session, kernel.TextAdded)
        await hours_pass()
        assert "sent nothing for 900 s" in (await session.wait(turn_id)).error
        await gone(*pids(reports))
