import re
from html import unescape

import pytest
from markdown_it import MarkdownIt

from robustgate.gates.verdict import Base
from robustgate.reports.markdown import render_markdown
from tests.reports.verdicts import AWKWARD, PASSED, WAIVER, everything, finding, party, verdict

GITHUB_LIMIT = 65_536
MARKER = "<!-- robustgate report, format 1 -->\n"


def as_html(judged):
    return MarkdownIt().enable(["table", "strikethrough"]).render(render_markdown(judged))


def waived(number, reason):
    waiver = WAIVER.model_copy(update={"check": f"check{number}", "reason": reason})
    return finding(blocks=False, waiver=waiver)


def test_names_add_no_markup_anywhere():
    plain, awkward = as_html(everything()), as_html(everything(AWKWARD + " ``` ~~g~~"))
    assert re.findall("<[^>]*>", awkward) == re.findall("<[^>]*>", plain)
    assert unescape(awkward).count(AWKWARD) == plain.count("cat")


def test_names_mention_nobody_and_link_nothing():
    page = as_html(verdict(finding(slice="class=@team #12 :cat:")))
    assert "class=@\u200bteam #\u200b12 :\u200bcat:" in page


def test_a_thousand_slices_leave_the_cause_first_and_count_the_rest():
    slices = [finding(slice=f"class={n}", **PASSED) for n in range(1000)]
    text = render_markdown(verdict(*slices, finding("system/top1")))
    assert text.startswith("## FAIL: new may not replace old\n\n- system/top1 fell 10.0 points")
    assert text.count("| max_drop 5% |") == 1 + 5
    assert "The table leaves out 995 checks: 995 passed." in text


@pytest.mark.parametrize("letter", ["x", "|", "@a", "\N{CAT}"])
@pytest.mark.parametrize(("length", "count"), [(100_000, 3), (500, 200), (10, 3000)])
def test_it_fits_in_a_comment_whatever_the_names_and_counts(letter, length, count):
    name = letter * length
    judged = verdict(
        *(finding(slice=f"{name}{n}", moot=name) for n in range(count)),
        *(waived(n, name) for n in range(count)),
        candidate=party(name, 1),
        data=name,
        notes=(name,) * count,
        base=Base(ref=name, commit="0" * 40, ignored=(name,) * count),
        command=name,
    )
    text = render_markdown(judged)
    assert len(text.encode()) <= GITHUB_LIMIT
    assert text.startswith("## FAIL: ")
    assert "WAIVED: check0, until 2031-03-01" in text
    assert "abridged for space" in text
    assert text.endswith(MARKER)


def test_the_table_gives_way_before_a_waiver_loses_a_word():
    reasons = [f"{n} " + "word " * 600 + "end" for n in range(19)]
    slices = [finding(slice=f"class={'x' * 100}{n}") for n in range(1000)]
    text = render_markdown(verdict(*slices, *(waived(n, r) for n, r in enumerate(reasons))))
    assert len(text) <= GITHUB_LIMIT
    assert all(reason in text for reason in reasons)
    rows = text.count("| max_drop 5% |")
    assert rows < 60
    assert f"The table leaves out {1019 - rows:,} checks" in text
