from xml.etree import ElementTree

import pytest

from robustgate.gates.verdict import Base, Work
from robustgate.reports import wording
from robustgate.reports.formatting import finding_row, shorten
from robustgate.reports.html import render_html
from robustgate.reports.junit import render_junit
from robustgate.reports.markdown import render_markdown
from robustgate.reports.notes import legend, remarks
from robustgate.reports.selection import excerpt
from robustgate.reports.terminal import print_verdict
from tests.reports.verdicts import (
    PASSED,
    UNCHANGED,
    UNFINISHED,
    WAIVED,
    WAIVER,
    WARNED,
    everything,
    finding,
    party,
    verdict,
)


@pytest.fixture(params=["terminal", "markdown", "html", "junit"])
def report(request, capsys):
    """Renders a verdict in each format, with line breaks undone."""

    def printed(judged):
        print_verdict(judged)
        return capsys.readouterr().out

    formats = {"markdown": render_markdown, "html": render_html, "junit": render_junit}
    return lambda judged: " ".join(formats.get(request.param, printed)(judged).split())


def test_every_format_shows_a_waiver_in_full_and_that_the_pass_rests_on_it(report):
    text = report(verdict(finding(**PASSED), finding("corruption/fog/top1", **WAIVED)))
    assert "PASS, on a waiver: new may replace old" in text
    assert f"WAIVED: corruption/fog/top1, until 2031-03-01, for fingerprint {'f' * 64}." in text
    assert "Reason: The new cameras are indoors." in text
    assert "corruption/fog/top1 fell 10.0 points, from 90.0% to 80.0%: beyond max_drop 5%." in text


def test_every_format_reports_the_base_the_work_and_the_command(report):
    base = Base(ref="main", commit="0123456789" * 4, ignored=("edits pr.yaml", "changes the seed"))
    work = Work(needed=2400, cached=0, suite=40_000)
    text = report(verdict(finding(), base=base, work=work, command="robustgate check --out here"))
    assert "Baseline, policy, suite, data and seed from main at 012345678901" in text
    for deed in base.ignored:
        assert text.index(f"change {deed}. The gate used what is on main") < text.index(
            "needed 2,400"
        )
    assert "hold wherever the run stopped" in text
    assert "robustgate check --out here" in text


def test_every_format_names_the_anchor_and_flags_what_cannot_inform(report):
    anchored = finding(against="anchor")
    moot = finding("system/top1", **PASSED, moot="the baseline is at 2.0%")
    text = report(verdict(anchored, moot, anchor=party("first", 3)))
    assert "Anchor first" in text
    assert "beyond max_drop 5% vs anchor" in text
    assert "system/top1 max_drop 5% cannot inform: the baseline is at 2.0%." in text


@pytest.mark.parametrize("render", [render_markdown, render_html, render_junit])
def test_every_file_has_the_hashes_of_every_model(render):
    text = render(everything())
    assert all(f"{kind}{model}" * 32 in text for kind in "fabc" for model in "123")


def test_only_a_pass_is_said_to_rest_on_waivers():
    other = WAIVED | {"waiver": WAIVER.model_copy(update={"check": "clean/top1"})}
    waived = [finding(**WAIVED), finding(**WAIVED), finding(**other)]
    assert wording.headline(verdict(*waived)) == "PASS, on 2 waivers: new may replace old"
    assert wording.headline(verdict(*waived, finding())) == "FAIL: new may not replace old"
    assert wording.waivers(verdict(*waived))[0].effect.endswith("covers 1 more check.")


@pytest.mark.parametrize(
    ("changes", "sentence"),
    [
        (
            {"slice": "class=cat"},
            "clean/top1[class=cat] fell 10.0 points, from 90.0% to 80.0%: beyond max_drop 5%.",
        ),
        (
            {"against": "anchor"},
            "clean/top1 fell 10.0 points, from the anchor's 90.0% to 80.0%: "
            "beyond max_drop 5% vs anchor.",
        ),
        (
            {"rule": "max_negative_flips", "negative_flips": 0.11},
            "clean/top1 went from right to wrong on 11.0% of answers: "
            "beyond max_negative_flips 5%.",
        ),
        (
            {"outcome": "inconclusive", "candidate": 0.9, "images_needed": 2400},
            "clean/top1 is 90.0%: 1,000 photos cannot decide max_drop 5%; about 2,400 would.",
        ),
        (UNFINISHED, "clean/top1 was not finished: another check ended the run."),
    ],
)
def test_explanations(changes, sentence):
    assert wording.explain(finding(**changes)) == sentence


@pytest.mark.parametrize(("needed", "shown"), [(7, "7"), (82, "82"), (433_334, "440,000")])
def test_an_estimate_of_photos_is_rounded_up_to_two_digits(needed, shown):
    undecided = finding(outcome="inconclusive", images_needed=needed)
    assert wording.explain(undecided).endswith(f"about {shown} would.")


def test_bounds_on_negative_flips_are_shares_and_not_changes():
    shown = finding_row(
        finding(rule="max_negative_flips", negative_flips=0.11, lower=0.09, upper=0.13)
    )
    assert (shown.change, shown.flips, shown.bounds) == ("-10.0", "11.0%", "9.0% to 13.0%")


def test_unfinished_waived_and_unchanged_checks_are_not_counted_as_warnings():
    findings = [finding(**kind) for kind in ({}, UNFINISHED, UNCHANGED)]
    findings.append(finding(**WARNED | WAIVED))
    assert [finding_row(f).result for f in findings] == [
        "FAIL",
        "not finished",
        "pass (unchanged)",
        "WAIVED",
    ]
    assert remarks(verdict(*findings)) == [
        "A regression ended the run with 1 check not finished.",
        "The model is unchanged, so nothing was measured for 1 check.",
    ]


def test_the_correction_counts_margins_and_not_thresholds():
    threshold = finding(rule="min", lower=None, upper=None)
    assert legend(verdict(finding(), threshold)) == [
        "Changes are in points. Each bound is one-sided, at 95% confidence."
    ]
    assert "all 2 margins" in legend(verdict(finding(), finding(), threshold))[0]


@pytest.mark.parametrize(
    ("needed", "cached", "sentence"),
    [
        (0, 0, "no forward passes, where the whole suite takes about 10,000."),
        (
            2500,
            500,
            "where the whole suite takes about 10,000. 500 came from the cache.",
        ),
    ],
)
def test_the_work(needed, cached, sentence):
    work = Work(needed=needed, cached=cached, suite=10_000)
    assert remarks(verdict(finding(), work=work))[0].endswith(sentence)


def test_many_slices_share_one_remark():
    slices = [finding(slice=f"class={n}", limit=0.5, moot="it is low") for n in range(500)]
    (uninformative,) = remarks(verdict(*slices))
    assert uninformative.startswith("500 checks cannot inform: clean/top1[class=0], ")


def test_causes_start_with_the_worst_slices():
    slices = [finding(slice=f"class={n}", candidate=0.8 - n / 100) for n in range(10)]
    undecided = finding("system/top1", outcome="inconclusive")
    *named, rest = wording.causes(verdict(undecided, *slices, finding()))
    names = [cause.split()[0].removeprefix("clean/top1") for cause in named]
    assert names == ["[class=9]", "[class=8]", "[class=7]", "[class=6]", "[class=5]"]
    assert rest == "7 more checks block: 6 failed, 1 inconclusive."


def test_slices_that_only_warn_do_not_push_out_whole_checks():
    warned = [finding(slice=f"class={n}", **WARNED) for n in range(9)]
    whole, waived = finding(**PASSED), finding(slice="class=x", **WAIVED)
    assert excerpt([*warned, whole, waived], 3)[0] == [waived, whole, warned[0]]
    assert excerpt([whole, waived], 3) == ([whole, waived], [])


def test_the_terminal_fits_a_thousand_slices_on_a_screen_or_two(capsys):
    slices = [finding(slice=f"class={'x' * 200}{n}", **PASSED) for n in range(1000)]
    print_verdict(verdict(*slices, finding()))
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) < 55
    assert max(map(len, lines)) < 160
    assert lines[4].endswith("FAIL")
    assert "The table leaves out 995 checks: 995 passed. verdict.json has them all." in lines


def test_shortening_keeps_both_ends():
    assert [shorten("abcdefghij", most) for most in (10, 7)] == ["abcdefghij", "abcd…ij"]


def test_junit_has_a_distinct_case_for_each_finding():
    suite = ElementTree.fromstring(render_junit(everything())).find("testsuite")
    cases = {case.get("name"): [child.tag for child in case] for case in suite.iter("testcase")}
    assert cases == {
        "clean/top1[class=cat] max_drop 5%": ["failure"],
        "clean/top1 max_negative_flips 5%": ["failure"],
        "clean/top1 min 70%": [],
        "clean/top1 max_drop 5% vs anchor": ["failure"],
        "corruption/fog/top1 max_drop 5%": ["skipped"],
        "corruption/snow/top1 max_drop 5%": ["skipped"],
        "perturbation/top5_distance max_rise 1.5": ["skipped"],
        "attack/fgsm/large/top1 max_drop 5%": ["system-out"],
        "system/top1 max_drop 5%": ["skipped"],
        "clean/top5 max_drop 5%": [],
    }
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["10", "3", "4"]
    assert next(suite.iter("skipped")).get("message").startswith("WAIVED: ")


def test_no_format_lets_a_control_character_through(report):
    text = report(everything("a\x1b[2J\x00\u202eb"))
    assert "a\ufffd" in text
    assert text.isprintable()
