from html.parser import HTMLParser

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from jingwei.server.markdown import Draft, render

PIECES = [
    "# T\n",
    "text",
    " ",
    "\n",
    "\n\n",
    "\r\n",
    "- a\n",
    "1. b\n",
    "```\n",
    "> q\n",
    "**",
    "中文",
    "---\n",
]
TABLE = "| a | b |\n|--:|---|\n| 1 | 2 |\n"


def tags(html):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(html)
    return found


@pytest.mark.parametrize(
    "text",
    [
        "<img src=x onerror=alert(1)>",
        "<script>alert(1)</script>",
        "[a](javascript:alert(1))",
        "[a](JaVaScRiPt&#58;alert(1))",
        "[a](/api/sessions)",
        "![a](data:image/png;base64,AAAA)",
    ],
)
def test_markup_and_links_that_are_not_to_the_web_stay_text(text):
    assert tags(render(text)) == [("p", {})]


def test_an_image_becomes_a_link_that_shows_where_it_leads():
    _, (tag, attributes) = tags(render('![<b>"x"](https://example.com/a.png?secret=1)'))
    assert (tag, attributes["title"]) == ("a", "https://example.com/a.png?secret=1")


def test_a_table_is_aligned_with_no_inline_style():
    cells = [attributes for tag, attributes in tags(render(TABLE)) if tag == "td"]
    assert cells == [{"class": "right"}, {"class": "left"}]


@example(["# T\n", "\n", "**", "\r\n", "text"], 2)
@given(st.lists(st.sampled_from([*PIECES, TABLE]), min_size=1, max_size=12), st.integers(2, 9))
def test_a_draft_comes_to_the_same_html_however_it_is_cut(pieces, size):
    text, draft, settled = "".join(pieces), Draft(), ""
    for at in range(0, len(text), size):
        more, tail = draft.add(text[at : at + size]) or ("", None)
        settled += more
    if tail is not None:
        assert settled + tail == render(text)


@pytest.mark.parametrize("line", ["A paragraph of some words.\n\n", "one line of a single long block\n"])
def test_a_long_draft_is_not_sent_whole_with_every_delta(line):
    draft = Draft()
    sent = sum(len("".join(draft.add(line) or ())) for _ in range(300))
    assert sent < 110 * 300 * len(line)  # Whole each time, it would be 150 times its length.
