"""What the photos of a source, or of a suite's sets, bring to cells and reports."""

import pytest

from robustgate.data.manifest import pull_manifest
from robustgate.data.sources import open_source
from robustgate.evaluation.cells import family_cells
from robustgate.evaluation.photo_sets import EvaluationData, pull_sets
from robustgate.evaluation.suites import plan_suite
from robustgate.results.caveats import caveats
from robustgate.spec.run_config import RunConfig
from tests.data.helpers import PHOTOS, below, write_folder
from tests.support import COLOURS, make_results, refused, write


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_folder(tmp_path / "photos")


@pytest.fixture
def plan(tmp_path):
    return lambda suite: plan_suite(str(write(tmp_path / "suite.yaml", suite)))[-1]


def match(plan, manifest, sets):
    (cell,) = family_cells(plan, EvaluationData(manifest, sets), COLOURS, 0)
    return cell.image.labelling.indices(COLOURS)


def test_a_class_that_the_subset_misses_is_still_checked(photos, plan):
    good = pull_manifest(open_source("photos"), 1, 0)
    write(photos / "blues/0.jpg", PHOTOS["blue/b0.jpg"])
    manifest = pull_manifest(open_source("photos"), 1, 0)
    assert manifest.photos == good.photos
    with refused("'blues'", "nearest is 'blue'"):
        match(plan("{}"), manifest, {})
    shifted = plan("dataset: {sources: {night: photos}}")
    with refused("'blues'", "nearest is 'blue'"):
        match(shifted, good, {"dataset": pull_sets(shifted, RunConfig(images=1))})


def test_a_suites_label_file_keeps_its_columns_and_may_skip(photos, plan):
    rows = "path,label,Camera\nred/r0.jpg,red,front\nred/gone.jpg,red,rear\n"
    write(photos / "labels.csv", rows)
    shifted = plan("dataset: {sources: {night: photos/labels.csv}}")
    (night,) = pull_sets(shifted, RunConfig(skip_unreadable=True))
    assert night.summary.columns == {"camera": {"red/r0.jpg": "front"}}
    assert [file.path for file in night.summary.skipped] == ["red/gone.jpg"]


def test_one_bad_released_file_takes_its_photo_out_of_every_condition(tmp_path, plan):
    write_folder(tmp_path / "c", below("fog/1/") | below("fog/2/") | {"fog/2/red/r0.jpg": b""})
    released = plan("corruption: {names: [fog], severities: [1, 2], source: 'imagenet_c:c'}")
    with refused("fog/2/red/r0.jpg: the file is empty"):
        pull_sets(released, RunConfig())
    (found,) = pull_sets(released, RunConfig(skip_unreadable=True))
    assert (found.summary.images, len(found.entries)) == (11, 22)
    assert {entry.image for entry in found.entries} == PHOTOS.keys() - {"red/r0.jpg"}


def test_reports_count_and_name_what_was_left_out(photos):
    write(photos / "red/empty.jpg", "")
    write(photos / "red/copy.jpg", PHOTOS["red/r0.jpg"])
    data = pull_manifest(open_source("photos"), None, 0, skip_unreadable=True).summary()
    duplicates, skipped = caveats(make_results({"clean": [1] * 12}, data=data))
    assert data.images == 12
    assert "1 duplicate photo" in duplicates
    assert "red/copy.jpg" in duplicates
    assert skipped == (
        "Skipped 1 unreadable file in photos, for every model alike: "
        "red/empty.jpg (the file is empty)."
    )
