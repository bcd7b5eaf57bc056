"""An agent's Markdown, whole and as it streams."""

import pytest
from playwright.sync_api import expect

from tests.console.agent import MARKDOWN
from tests.console.pages import home, reply, send

SAMPLES = [
    MARKDOWN,
    "See [the docs][d] and [more].\n\nA\n\nB\n\nC\n\n[d]: https://a.test/d\n[more]: https://a.test\n",
    "a\n| x | y |\n|-|-x\n\nb\n\n1. a\n\n\n\n2. b\n\n    code\n\n```\nopen\n\n# no\n\n\n```\nend\n---\n",
    "- a\r\n- b\r\n\r\n> q\r\nlazy\r\n\r\n***\r\n\r\n    indented\r\n\r\n    still\r\n\r\n😀 *x*",
    "\n\n" + ("word " * 300 + "\n") * 7 + "\nnext\n\n\nlast\n\n\n",
]


def test_markdown_is_drawn_and_nothing_in_it_is_live_but_safe_links(visit, server):
    page = visit(server, permissions=["clipboard-read"])
    send(page, "say")
    text = reply(page)
    expect(text.get_by_role("heading")).to_have_text(["Plan", "Done"])
    expect(text.locator("ol > li ul li")).to_have_text("inner")
    expect(text.get_by_role("cell", name="3")).to_have_css("text-align", "right")
    links = text.locator("a").evaluate_all("(all) => all.map((a) => [a.textContent, a.href, a.rel])")
    assert links == [
        ["link", "https://example.com/a?b=1&c=2", "noopener noreferrer"],
        ["Image: chart", "https://example.com/secret.png", "noopener noreferrer"],
    ]
    expect(text.locator("blockquote")).to_contain_text("<b>raw</b>")
    assert text.locator("img, b").count() == 0
    assert text.locator("pre").evaluate("(pre) => pre.scrollWidth > pre.clientWidth")
    text.get_by_role("button", name="Copy").click()
    assert page.evaluate("navigator.clipboard.readText()") == f'if a < b:\n    print("{"wide " * 60}")'
    page.locator(".actions").get_by_role("button", name="Copy").click()
    assert page.evaluate("navigator.clipboard.readText()") == MARKDOWN


@pytest.mark.slow
def test_at_every_point_a_stream_shows_what_its_text_would_show_at_once(profile, server):
    page = profile().new_page()
    page.goto(f"{home(server)}health")
    differences = page.evaluate(
        """async (samples) => {
            const {Markdown} = await import("/markdown.js");
            performance.now = () => 0;
            return samples.flatMap((text) => {
                const step = text.length > 2000 ? 97 : 1;
                const length = text.length / step + 1;
                const growing = Array.from({length}, (_, i) => text.slice(0, i * step));
                const stream = new Markdown();
                // Then it is all taken back again.
                return [...growing, ...growing.toReversed()].filter((start) => {
                    const whole = new Markdown();
                    whole.show(start);
                    stream.show(start);
                    return !whole.node.isEqualNode(stream.node);
                }).slice(0, 1);
            });
        }""",
        SAMPLES,
    )
    assert differences == []


def test_one_slow_moment_does_not_hold_back_a_short_answer(profile, server):
    page = profile().new_page()
    page.goto(f"{home(server)}health")
    shown = page.evaluate(
        """async () => {
            const markdown = new (await import("/markdown.js")).Markdown();
            let now = 0;
            performance.now = () => (now += 1000);
            for (const text of ["Pay", "Pay nothing."]) markdown.show(text);
            return markdown.node.textContent;
        }"""
    )
    assert shown == "Pay nothing."
