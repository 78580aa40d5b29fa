"""An explanation's sentences, and its page as a real browser shows it."""

from pathlib import Path

import pytest

from robustgate import Explanation
from robustgate.reports import wording
from robustgate.reports.explanation import sentences, write_explanation
from robustgate.storage.ownership import is_signed
from tests.reports.test_html import NAME, gallery
from tests.reports.verdicts import finding, verdict

STORED = Path(__file__).parents[1] / "fixtures/explanation-format-1/explanation.json"


def stored():
    return Explanation.read(STORED, "")


def awkward():
    explanation = stored()

    def named(records, *keys):
        return tuple(own.model_copy(update=dict.fromkeys(keys, NAME)) for own in records)

    return explanation.model_copy(
        update={
            "parts": named(explanation.parts, "name", "detail"),
            "classes": named(explanation.classes, "name"),
            "confusions": named(explanation.confusions, "label", "prediction"),
            "ranges": named(explanation.ranges, "tensor"),
            "notes": (NAME,),
        }
    )


def test_a_stored_explanation_opens_and_is_known_as_robustgates_own():
    lost, cause, remedy = sentences(stored())
    assert lost.startswith("On clean photos, the top-1 of onnx:new.onnx is ")
    assert cause.startswith("The cause is quantisation: taking ")
    assert remedy.startswith("out/repaired.yaml is calibrated again by ")
    assert is_signed(STORED)


def test_a_verdict_on_folders_of_results_asks_for_the_cards():
    failed = verdict(finding(outcome="regressed", blocks=True)).model_copy(
        update={"outcome": "regressed", "data": "my photos", "suite": "pr", "work": None}
    )
    command = "robustgate explain CANDIDATE BASELINE --data 'my photos' --suite pr"
    assert wording.explain_command(failed) == command
    assert wording.explain_command(failed.model_copy(update={"outcome": "inconclusive"})) is None


@pytest.mark.parametrize("width", [360, 768, 1440])
def test_the_page_fits_and_names_stay_text(browse, tmp_path, width):
    write_explanation(awkward(), tmp_path, gallery())
    page = browse("explanation.html")
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == width
    for part in ("header", "#shares", "#ranges", "#classes", "#confusions", "#gallery"):
        assert NAME in page.locator(part).inner_text()
    assert (page.locator("script").count(), page.locator("img").count()) == (0, 3)


def test_each_bar_is_as_long_as_its_share(browse, tmp_path):
    write_explanation(explanation := stored(), tmp_path)
    bars = browse("explanation.html").locator("#shares .bar")
    *parts, whole = bars.evaluate_all("all => all.map(bar => bar.getBoundingClientRect().width)")
    shares = [part.recovered / explanation.together.recovered for part in explanation.parts]
    assert [own / whole for own in parts] == pytest.approx(shares, abs=0.01)
