import re
from html import unescape
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from robustgate.gates.gate import apply_policy
from robustgate.gates.policy import Policy
from robustgate.reports.html import render_html
from robustgate.reports.junit import render_junit
from robustgate.reports.markdown import render_markdown
from robustgate.reports.terminal import print_verdict
from tests.reports.verdicts import AWKWARD
from tests.support import make_results

PRINTED = """\
FAIL: timm:new may not replace timm:old
100 photos from photos, suite test, policy policy.yaml

Metric      Rule          Photos  Baseline  Candidate  Change  Neg. flips         Bounds  Result
clean/top1  min 80%          100     90.0%      70.0%   -20.0       20.0%                 FAIL
clean/top1  max_drop 5%      100     90.0%      70.0%   -20.0       20.0%  -27.9 to -9.3  FAIL
clean/top5  max_drop 20%     100     90.0%      70.0%   -20.0       20.0%  -27.9 to -9.3  inconclusive
clean/top5  min 50%          100     90.0%      70.0%   -20.0       20.0%                 pass

clean/top1 fell 20.0 points, from 90.0% to 70.0%: under min 80%.
clean/top1 fell 20.0 points, from 90.0% to 70.0%: beyond max_drop 5%.

Changes are in points. A margin passes on a one-sided bound at 95% confidence, and fails only on
one corrected for all 2 margins.
Negative flips are the share of answers that were right and now are wrong.
The policy only warns about the 1 inconclusive margin.

To find the cause: robustgate explain CANDIDATE BASELINE --data photos --suite test
"""  # noqa: E501


def verdict_for(name="new"):
    checks = [
        {"metric": "clean/top1", "min": "80%", "max_drop": "5%"},
        {"metric": "clean/top5", "max_drop": "20%", "on_inconclusive": "warn"},
        {"metric": "clean/top5", "min": "50%"},
    ]
    candidate = make_results({"clean": [1] * 70 + [0] * 30}, name)
    baseline = make_results({"clean": [1] * 90 + [0] * 10}, "old")
    return apply_policy(candidate, baseline, Policy(checks=checks), "policy.yaml")


def markdown_as_html(verdict):
    return MarkdownIt().enable("table").render(render_markdown(verdict))


def test_the_terminal_names_what_got_worse_and_by_how_much(capsys):
    print_verdict(verdict_for())
    assert capsys.readouterr().out == PRINTED


def test_junit_fails_what_blocks_and_skips_what_warns():
    suite = ElementTree.fromstring(render_junit(verdict_for())).find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["4", "2", "1"]
    marks = [[child.tag for child in case] for case in suite.iter("testcase")]
    assert marks == [["failure"], ["failure"], ["skipped"], []]


@pytest.mark.parametrize("render", [render_html, markdown_as_html])
def test_pages_lead_with_the_cause_and_keep_names_as_text(render):
    page = render(verdict_for(AWKWARD))
    assert page.count("<tr") == 5
    assert page.index("fell 20.0 points") < page.index("<table")
    heading = re.search(r"<h[12]>(.*)</h", page)[1]
    assert "<" not in heading
    assert unescape(heading) == f"FAIL: timm:{AWKWARD} may not replace timm:old"


def test_names_stay_text_in_junit_and_the_terminal(capsys):
    verdict = verdict_for(AWKWARD + "\x1b[2J\n::error::")
    properties = ElementTree.fromstring(render_junit(verdict)).iter("property")
    assert AWKWARD in list(properties)[1].get("value")
    print_verdict(verdict)
    shown = capsys.readouterr().out
    assert AWKWARD in shown
    assert "\x1b" not in shown
    assert "\n::error" not in shown


def test_the_page_loads_nothing():
    assert not re.search(r"https?:|src=|<script|@import", render_html(verdict_for()))
