"""Markdown as HTML, for notebooks and the web page."""

import random
import re
from html.parser import HTMLParser

import pytest

from peterlite._frontends.markdown import markdown_html

TRACEBACK = "Traceback (most recent call last):\n    1 / 0\n    ~~^~~\nZeroDivisionError: a"


def inner(text):
    """Render without the outer element, the cells' alignment and the links' extra attributes."""
    return re.sub(r'</?div[^>]*>| (title|target|rel)="[^"]*"', "", markdown_html(text))


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("## Sales\r\nup\r\n\r\n---", "<h2>Sales</h2><p>up</p><hr>"),
        ("a\nb", "<p>a<br>b</p>"),
        ("**a *b* c** _d_", "<p><strong>a <em>b</em> c</strong> <em>d</em></p>"),
        ("`a*b*<` ``x`y``", "<p><code>a*b*&lt;</code> <code>x`y</code></p>"),
        ("2*3*4, 2**3**4, a_b_c, __init__", "<p>2*3*4, 2**3**4, a_b_c, __init__</p>"),
        ("> a\n> - b", "<blockquote><p>a</p><ul><li>b</li></ul></blockquote>"),
        ("- a\n  - b\n\nc", "<ul><li>a<ul><li>b</li></ul></li></ul><p>c</p>"),
        ("3. a\n\n7. b", '<ol start="3"><li>a</li><li value="7">b</li></ol>'),
        ("```py\n# <a>\n\n  x\n```\nb", "<pre><code># &lt;a&gt;\n\n  x</code></pre><p>b</p>"),
        ("a\n\n    if b:\n      c", "<p>a</p><pre><code>if b:\n  c</code></pre>"),
        (f"a\n{TRACEBACK}\nb", f"<p>a</p><pre><code>{TRACEBACK}</code></pre><p>b</p>"),
        ("<b>a</b>", "<p>&lt;b&gt;a&lt;/b&gt;</p>"),
        ("[a](javascript:b)", "<p>[a](javascript:b)</p>"),
        ("![a](https://a.test/b_(c))", '<p><a href="https://a.test/b_(c)">a</a></p>'),
        ("At http://a.test.", '<p>At <a href="http://a.test">http://a.test</a>.</p>'),
        (
            "a | b\n--|--:\n`c\\|d` | e | f",
            "<table><thead><tr><th>a</th><th>b</th></tr></thead>"
            "<tbody><tr><td><code>c|d</code></td><td>e | f</td></tr></tbody></table>",
        ),
    ],
)
def test_it_renders(text, html):
    assert inner(text) == html


def test_any_text_gives_only_harmless_and_balanced_elements():
    opened = []

    class Checker(HTMLParser):
        def handle_starttag(self, tag, attributes):
            assert re.fullmatch(
                r"div|p|h\d|[bh]r|[ou]l|li|a|em|strong|del|code|pre|blockquote|t(able|head|body|[rhd])",
                tag,
            )
            for name, value in attributes:
                assert name in {
                    "class",
                    "align",
                    "start",
                    "value",
                    "href",
                    "title",
                    "target",
                    "rel",
                }
                assert name != "href" or value.startswith("http://")
            if tag not in ("br", "hr"):
                opened.append(tag)

        def handle_endtag(self, tag):
            assert opened.pop() == tag

    pieces = [*"*_`[]()|\\\n\n \"'a", "**", "- ", "1. ", "> ", "# ", "```", "|-|\n", "<img src=x>"]
    pieces += ["](http://a", "http://a", "](data:a)", '" onclick="a']
    chance = random.Random(0)
    for _ in range(1000):
        Checker().feed(markdown_html("".join(chance.choices(pieces, k=30))))
        assert not opened


@pytest.mark.parametrize("piece", ["> ", "- ", "1. ", "[", "*a ", "**a ", "_a ", "[a](http://"])
def test_long_runs_of_marks_lose_no_text(piece):
    assert "end" in markdown_html(piece * 5000 + " end")
