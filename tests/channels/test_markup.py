"""Markdown in each service's form, and in parts."""

import random
import re
from xml.etree import ElementTree

import pytest

from gateway.channels import markup
from gateway.channels.markup import discord, matrix, slack, telegram

FORMS = (markup.plain, telegram.render, slack.render, discord.render, matrix.render)
SAMPLES = 40
TABLE = "| Name | Qty |\n|---|---|\n| **nut** | 12 |"


def within(limit):
    return lambda part: markup.length(part) <= limit


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        (markup.plain, "Title\n\nb i s a<b l (https://e.org/?a&b)\n\n3. x\n   • y\n\n> q\n\n1 < 2"),
        (
            telegram.render,
            '<b>Title</b>\n\n<b>b</b> <i>i</i> <s>s</s> <code>a&lt;b</code> <a href="https://e.org/?a&amp;b">l</a>\n\n'
            '3. x\n   • y\n\n<blockquote>q</blockquote>\n\n<pre><code class="language-py">1 &lt; 2</code></pre>',
        ),
        (
            slack.render,
            "*Title*\n\n*b* _i_ ~s~ `a&lt;b` <https://e.org/?a&amp;b|l>\n\n3. x\n   • y\n\n> q\n\n```\n1 &lt; 2\n```",
        ),
        (
            discord.render,
            "# Title\n\n**b** *i* ~~s~~ `a<b` [l](https://e.org/?a&b)\n\n3. x\n   - y\n\n> q\n\n```py\n1 < 2\n```",
        ),
        (
            matrix.render,
            "<h1>Title</h1><p><strong>b</strong> <em>i</em> <del>s</del> <code>a&lt;b</code> "
            '<a href="https://e.org/?a&amp;b">l</a></p><ol start="3"><li>x<ul><li>y</li></ul></li></ol><blockquote>'
            '<blockquote><p>q</p></blockquote></blockquote><pre><code class="language-py">1 &lt; 2\n</code></pre>',
        ),
    ],
)
def test_each_service_gets_its_own_form(form, expected):
    text = (
        "# Title\n__b__ _i_ ~~s~~ `a<b` [l](https://e.org/?a&b)\n\n3. x\n   * y\n\n> > q\n\n~~~py\n1 < 2\n~~~"
    )
    assert form(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "~5 to ~10",
        "snake_case_name",
        "2*3*4",
        "x**2 + y**2",
        "pkg/__init__.py",
        "https://e.org/_a_/*b*/c",
        "[run](javascript:alert(1)) [me](tg://user?id=1) [it](src/a.py)",
        "See [1].\n\n[1]: https://e.org",
        "#",
        "42.",
    ],
)
def test_what_is_not_meant_as_markup_stays_as_typed(text):
    assert markup.plain(text) == telegram.render(text) == slack.render(text) == text
    assert re.sub(r"\\(\W|_)", r"\1", discord.render(text)) == text


def test_a_list_keeps_its_numbers():
    assert markup.plain("3. Mai\n4. Mai\n17. Juni") == "3. Mai\n4. Mai\n\n17. Juni"
    assert matrix.render("2. b\n1. a") == '<ol start="2"><li>b</li></ol><ol><li>a</li></ol>'
    assert markup.plain("1. a\n1. b") == "1. a\n2. b"


def test_short_rows_do_not_blow_a_table_up():
    shown = matrix.render("|a" * 250 + "\n" + "|-" * 250 + "\n" + "x\n" * 500)
    assert shown.count("<td>") < 1000 and shown.count("x") == 500


def test_html_stays_text_and_nothing_pings_a_room():
    assert telegram.render("<b>x</b>") == matrix.render("<b>x</b>") == "&lt;b&gt;x&lt;/b&gt;"
    for wrapped in ("{}", "`{}`", "```\n{}\n```", "[{}](https://e.org)", "| {} |\n|-|"):
        assert "<!" not in slack.render(wrapped.format("<!channel> &lt;!here>"))
        assert "@room" not in matrix.render(wrapped.format("@room &#64;room @\\room"))
        assert not re.search(
            "@everyone|@here|<@&", discord.render(wrapped.format("&#64;everyone @here <@&1>"))
        )


def test_marks_that_a_service_would_read_are_kept_from_it():
    assert discord.escape("# a *b* _c_ d_e ||f|| [g](h) <@1> https://e.org/_a") == (
        r"\# a \*b\* \_c\_ d_e \|\|f\|\| [g]\(h) \<@1> https://e.org/_a"
    )
    assert not slack.render(r"\*not bold\*").startswith("*")
    assert slack.render("**two\nlines**") == "*two*\n*lines*"
    for form in (slack.render, discord.render):
        assert form("````\n```\nx\n```\n````").count("```") == 2


def test_a_table_stays_readable():
    assert telegram.render(TABLE) == "<pre>Name | Qty\n-----|----\nnut  | 12</pre>"
    assert slack.render(f"{TABLE}\n| [bolt](https://e.org) | 3 |").endswith(
        "*Name*: <https://e.org|bolt>\n*Qty*: 3"
    )
    assert "<td><strong>nut</strong></td>" in matrix.render(TABLE)
    assert "`a|b`" in slack.render(f"{TABLE}\n| or | `a|b` | [more](https://e.org) |")


@pytest.mark.parametrize(
    "text", [">" * 50 + " deep", "- " * 50 + "deep", "*a **b " * 400 + "deep" + " b** a*" * 400]
)
def test_deep_nesting_loses_no_words(text):
    assert all("deep" in form(text) for form in FORMS)
    assert "deep" in "".join(markup.split(text, within(1000)))


def test_a_block_or_link_that_fits_is_not_cut():
    block, link = "```py\n" + "x = 1\n\n" * 9 + "```", "[a link with many words in it](https://e.org/a)"
    for lead in range(0, 100, 7):
        parts = markup.split(f"{'w ' * lead}{link} and\n{block}\n{TABLE}", within(80))
        assert all(any(whole in part for part in parts) for whole in (link, block, TABLE))


def test_what_does_not_fit_is_closed_and_opened_again():
    lines = [f"    line({number})" for number in range(30)]
    for margin, before in (("", ""), ("> ", ""), ("     ", "1. one\n   - two\n")):
        block = "\n".join(margin + line for line in ("```py", *lines, "```"))
        shown = "\n".join(map(telegram.render, markup.split(before + block, within(120))))
        assert "\n".join(re.findall(r'(?s)"language-py">(.*?)</code>', shown)).split("\n") == lines
    item = markup.split(f"- a\n  - {'word ' * 12}\n    ```py\n    x\n    ```", within(50))
    assert telegram.render(item[-1]).endswith('"language-py">x</code></pre>')
    bold = markup.split(f"**{'word ' * 40}end**", within(50))
    assert all(re.fullmatch(r"<b>(word |word|end)+</b>", telegram.render(part)) for part in bold)
    rows = markup.split(TABLE + "\n| bolt | 3 |" * 20, within(80))
    assert all(part.startswith("| Name | Qty |\n|---|---|\n| ") for part in rows)


def test_a_cut_falls_between_paragraphs_and_never_inside_a_character():
    assert markup.split("One two three.\n\nFour five six.", within(22)) == (
        "One two three.",
        "Four five six.",
    )
    assert set(markup.split("👩‍👩‍👧" * 9, within(11))) == {"👩‍👩‍👧"}
    assert markup.split("```\na b c d", within(7), verbatim=True) == ("```\na b", "c d")


def test_a_long_text_is_measured_only_a_few_times_over():
    text, measured = "Some **words** and [a link](https://e.org).\n\n```\ncode\n```\n" * 1000, []
    markup.split(text, lambda part: measured.append(len(part)) or len(part) <= 4000)
    assert sum(measured) < 12 * len(text)


@pytest.mark.parametrize("seed", range(4))
def test_any_text_gives_parts_that_fit_lose_nothing_and_are_well_formed(seed):
    pieces = ["**", "*", "_", "~~", "`", "```", "[", "](https://e.org)", "<", "&", "|", "#", "😀", "\\"]
    pieces += [
        " ",
        " ",
        "\n",
        "\n\n",
        "\n```\n",
        "\n> ",
        "\n- ",
        "\n    ",
        "\r\n",
        "\n|a|b|\n|-|-|\n",
        *"ΩΩΩΩΩΩ",
    ]
    chance = random.Random(seed)
    for _ in range(SAMPLES):
        text, limit = "".join(chance.choices(pieces, k=60)), chance.choice((2, 9, 30, 80))
        parts = markup.split(text, within(limit))
        assert all(part.strip() and markup.length(part) <= limit for part in parts), (text, limit)
        assert "".join(parts).count("Ω") >= text.count("Ω"), (text, limit)
        assert all(form(text).strip() for form in FORMS), text
        ElementTree.fromstring(f"<p>{telegram.render(text)}</p>".replace("\r", ""))
        ElementTree.fromstring(re.sub("<[bh]r>", "", f"<p>{matrix.render(text)}</p>"))
