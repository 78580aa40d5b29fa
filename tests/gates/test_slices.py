import pytest

from robustgate.gates import judge as judging
from robustgate.results.provenance import DataSummary
from robustgate.results.table import Prediction, Row
from robustgate.spec.models import ModelInfo
from tests.gates.support import judge
from tests.support import describe_model, refused, results_of

PHOTOS = 600


def results(
    name, wrong=lambda photo: False, night=lambda photo: photo % 10 == 0, spelt=("Night",), **model
):
    """The classes take turns. An attack breaks every other photo of those that are right."""
    rows = [
        Row(f"{photo}.jpg", condition, photo % 3, Prediction([(photo + missed) % 3], 0.5))
        for condition in ("clean", "attack/a/b")
        for photo in range(PHOTOS)
        for missed in [wrong(photo) or (condition != "clean" and photo % 2)]
    ]
    light = {
        f"{photo}.jpg": spelt[photo % len(spelt)] if night(photo) else "day"
        for photo in range(PHOTOS)
    }
    data = DataSummary(
        source="labels.csv",
        sha256="data",
        images=PHOTOS,
        available=PHOTOS,
        duplicates=(),
        columns={"light": light},
    )
    return results_of(rows, describe_model(onnx_sha256=name, **model), data=data)


def test_a_slice_finds_what_the_mean_hides():
    new = results("new", wrong=lambda photo: photo % 20 == 0)
    by_light = {"slice": {"Light": "*"}, "max_drop": 0.1}
    found = judge(new, results("old"), {"max_drop": 0.1}, by_light).findings
    assert [(f.name, f.images, f.candidate, f.outcome) for f in found] == [
        ("clean/top1", 600, 0.95, "pass"),
        ("clean/top1[light=Night]", 60, 0.5, "regressed"),
        ("clean/top1[light=day]", 540, 1, "pass"),
    ]


def test_classes_and_columns_combine():
    new = results("new", wrong=lambda photo: photo % 3 == 2)
    check = {"slice": {"class": "*e*e*", "light": "night"}, "min": 0.5}
    assert [(f.slice, f.images, f.candidate) for f in judge(new, None, check).findings] == [
        ("class=green, light=Night", 20, 1)
    ]
    blocked = judge(new, None, {"slice": {"class": "*"}, "min": 0.5})
    assert [f.slice for f in blocked.findings if f.blocks] == ["class=blue"]


@pytest.mark.parametrize(
    ("pattern", "name"), [("at night", "at night"), ("At Night", "At Night"), ("a*", "at night")]
)
def test_the_spellings_of_a_value_are_one_slice(pattern, name):
    new = results("new", spelt=("At Night", "at night", "AT\N{NO-BREAK SPACE}NIGHT"))
    (found,) = judge(new, None, {"slice": {"light": pattern}, "min": 0.5}).findings
    assert (found.slice, found.images) == (f"light={name}", 60)


@pytest.mark.parametrize(("pattern", "names"), [("a", "a"), ("A", "A"), ("*", "Aab")])
def test_classes_that_differ_in_case_stay_apart(pattern, names):
    new = results("new", classes=("a", "A", "b"))
    found = judge(new, None, {"slice": {"class": pattern}, "min": 0.5}).findings
    assert [(f.slice, f.images) for f in found] == [(f"class={name}", 200) for name in names]


def test_the_work_for_a_slice_does_not_grow_with_the_others(monkeypatch):
    hashed, resampled = [], []
    fingerprint, bootstrap = ModelInfo.fingerprint.fget, judging.bootstrap_test
    monkeypatch.setattr(
        ModelInfo, "fingerprint", property(lambda model: hashed.append(1) or fingerprint(model))
    )
    monkeypatch.setattr(
        judging, "bootstrap_test", lambda *a, **k: resampled.append(a[1]) or bootstrap(*a, **k)
    )

    def work(chosen):
        hashed.clear(), resampled.clear()
        check = {"metric": "attack/a/b/ar", "slice": chosen, "max_drop": 0.2}
        judge(results("new"), results("old"), check)
        return len(hashed), sum(resampled)

    assert work({"light": "*"}) == work({"light": "*", "class": "*"}) == (len(hashed), PHOTOS)


def test_a_metric_that_is_no_mean_can_be_sliced():
    check = {"metric": "attack/a/b/ar", "slice": {"light": "*"}, "max_drop": 0.2}
    night, day = judge(results("new"), results("old"), check).findings
    assert (night.candidate, night.images) == (1, 60)
    assert (day.candidate, day.images) == (pytest.approx(240 / 540), 540)
    assert night.lower < day.lower < 0


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"ligth": "day"}, "Did you mean 'light'?"),
        ({"light": "nigth"}, "which none of the photos has"),
        ({"class": "bleu"}, "Did you mean 'blue'?"),
    ],
)
def test_a_slice_of_nothing_is_an_error(chosen, message):
    with refused("checks[0].slice", message):
        judge(results("new"), None, {"slice": chosen, "min": 0.5})


def test_the_candidate_cannot_bring_its_own_column():
    with refused("differ in the column light"):
        judge(results("new", night=lambda photo: photo < 5), results("old"), {"min": 0.5})
