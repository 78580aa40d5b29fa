import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from robustgate import Results
from tests.support import edit, make_results, refused, write

RIGHT = {"clean": [1, 0, 1], "corruption/fog/1": [1, 0, 0]}


@pytest.fixture
def folder(tmp_path):
    make_results(RIGHT).save(tmp_path)
    return tmp_path


def test_a_round_trip(folder):
    assert Results.load(folder) == make_results(RIGHT)
    assert json.loads((folder / "metrics.json").read_text())["clean/top1"] == pytest.approx(2 / 3)
    columns = "image condition frame label prediction top5 confidence flag"
    assert pq.read_table(folder / "predictions.parquet").column_names == columns.split()


def test_metrics_json_is_never_trusted(folder):
    write(folder / "metrics.json", '{"clean/top1": 1.0}')
    assert Results.load(folder).metrics["clean/top1"] == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.slice(1), "has been changed"),
        (lambda table: table.set_column(4, "prediction", table["label"]), "has been changed"),
        (lambda table: table.set_column(0, "image", pa.array("aaaaaa")), "has been changed"),
        (lambda table: table.drop_columns("label"), "damaged"),
        (lambda t: t.replace_schema_metadata({"robustgate.format_version": "2"}), "Upgrade"),
    ],
)
def test_an_edited_table_is_refused(folder, change, message):
    path = folder / "predictions.parquet"
    pq.write_table(change(pq.read_table(path)), path)
    with refused("predictions.parquet", message):
        Results.load(folder)


@pytest.mark.parametrize("name", ["predictions.parquet", "provenance.json"])
def test_a_cut_or_missing_file_is_refused(folder, name):
    write(folder / name, (folder / name).read_bytes()[:-20])
    with refused(name):
        Results.load(folder)
    (folder / name).unlink()
    with refused(name, "missing"):
        Results.load(folder)


def test_another_runs_table_is_refused(folder):
    make_results({"clean": [1, 1, 1]}).save(folder / "other")
    (folder / "other/predictions.parquet").replace(folder / "predictions.parquet")
    with refused("different runs"):
        Results.load(folder)


def test_a_newer_format_asks_for_an_upgrade(folder):
    edit(folder / "provenance.json", '"format_version": 1', '"format_version": 2, "new": 0')
    with refused("Upgrade robustgate"):
        Results.load(folder)


def test_results_split_into_what_each_family_alone_would_give():
    whole = make_results(RIGHT)
    parts = whole.by_family()
    assert list(parts) == ["clean", "corruption"]
    for part, (name, outcomes) in zip(parts.values(), RIGHT.items(), strict=True):
        assert part == make_results({name: outcomes})
