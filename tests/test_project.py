"""The docs' examples run, the docs match the code, and the wheel works outside the checkout."""

import re
import subprocess
import sys

import attrs
import pytest

import kernel
from kernel.core.events import EVENT_TYPES
from tests.servers import ROOT, TOKEN, ServerProcess, environment, run
from tests.support import first

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCKS = [
    pytest.param(code, "title=" in marks, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, (marks, code) in enumerate(
        re.findall(r"^```python(.*)\n((?s:.*?))^```", page.read_text(), re.M)
    )
]


def python(*words, cwd, **env):
    line = [sys.executable, *map(str, words)]
    done = subprocess.run(line, cwd=cwd, env=environment(**env), capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(("code", "fragment"), BLOCKS)
def test_an_example_in_the_docs(tmp_path, code, fragment):
    compile(code, "example", "exec", flags=0x2000 * fragment)  # A fragment may await at its top level.
    if not fragment:
        (tmp_path / "example.py").write_text(code)
        python("example.py", cwd=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_docs_name_every_limit_event_and_public_name():
    limits, docs = (ROOT / "docs/limits.md").read_text(), "".join(page.read_text() for page in PAGES)
    assert [field.name for field in attrs.fields(kernel.Limits) if f"`{field.name}`" not in limits] == []
    assert {kind.__name__ for kind in EVENT_TYPES} <= set(kernel.__all__)
    assert [name for name in kernel.__all__ if not re.search(rf"`(@?kernel\.)?{name}\b", docs)] == []
    assert all(getattr(kernel, name) for name in kernel.__all__)


def test_the_webhook_example(tmp_path):
    printed = python(ROOT / "examples/webhook.py", cwd=tmp_path)
    assert printed.count("Invoice sent") == 1 and printed.count("sleeping") == 3 and "Paid 40" in printed


@pytest.mark.slow
async def test_the_tutorial(tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text()
    files = dict(re.findall(r'^```python title="(.*)"\n((?s:.*?))^```', page, re.M))
    first_shop, shop = files["shop.py"], tmp_path / "shop.py"
    renamed = re.sub(r"@kernel.tool\n(.+\n)+", files["fragment"], first_shop)
    shop.write_text(first_shop)
    with ServerProcess(tmp_path, "--asyncio", "shop:agent") as server:
        async with kernel.connect(server.url, token=TOKEN) as k:
            session = await k.session("s")
            turn_id = await session.send("A-17")
            ask = await first(session, kernel.AskOpened)
            server.kill()
            shop.write_text(renamed.replace("call(refund,", "call(refund_order,"))
            server.start()
            await session.answer(ask.ask_id, True)
            record = await session.wait(turn_id)
    assert (record.text, len(record.calls)) == ("Order A-17 is refunded. It is on its way.", 1)
    (tmp_path / "fuzz_shop.py").write_text(
        files["fuzz_shop.py"].replace("loop=", "examples=30, seed=1, loop=")
    )
    assert python("fuzz_shop.py", cwd=tmp_path) == "No run paid twice.\n"
    mistaken = first_shop.replace("    await pay_back(order)\n", "")
    shop.write_text(
        mistaken.replace(
            "    await turn.say(await", "    await pay_back(turn.input)\n    await turn.say(await"
        )
    )
    with pytest.raises(AssertionError, match="paid twice"):
        python("fuzz_shop.py", cwd=tmp_path)


def test_the_library_example(tmp_path):
    assert "Order A-17 is refunded.\n[completed]" in python(ROOT / "examples/library.py", cwd=tmp_path)


def test_the_support_bot_refunds_once(tmp_path):
    with ServerProcess(tmp_path, "examples.support_bot:agent") as server:
        script = "a refund please\nZ-9\na-17\ny\nrefund A-17\ny\nrefund B-42\nn\nC-1\n"
        said = run("chat", server.url, cwd=tmp_path, input=script).stdout
    replies = ("no such order", "is on its way", "already been refunded", "not approved", "no order C-1")
    assert re.search(".*".join(replies), said, re.S), said


def test_importing_the_package_loads_nothing_optional(tmp_path):
    program = "import sys, kernel; kernel.Assistant, kernel.models, kernel.McpServer; print(*sys.modules)"
    loaded = set(python("-c", program, cwd=tmp_path).split())
    assert not loaded & {"openai", "anthropic", "mcp", "psycopg", "hypothesis", "opentelemetry"}


def test_the_wheel_works_outside_the_checkout(tmp_path):
    python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    site = tmp_path / "site"
    python(
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--target",
        site,
        *tmp_path.glob("*.whl"),
        cwd=tmp_path,
    )
    assert (site / "kernel/py.typed").exists() and (site / "kernel/net/console/index.html").exists()
    where = python("-c", "import kernel; print(kernel.__file__)", cwd=tmp_path, PYTHONPATH=site)
    assert where.startswith(str(site))
    with ServerProcess(tmp_path, PYTHONPATH=site) as server:
        said = python(site / "bin/turn-kernel", "check", cwd=tmp_path, PYTHONPATH=site)
        assert "0 problems" in said
        assert (
            "Refunded" in run("chat", server.url, cwd=tmp_path, input="refund\ny\n", PYTHONPATH=site).stdout
        )
