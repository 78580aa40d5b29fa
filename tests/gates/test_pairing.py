"""Results that are cut short, edited, NaN or mismatched end in exit code 2, never in a pass."""

import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from robustgate import Results
from robustgate.results.table import Prediction, Row, table_digest
from tests.gates.support import judge
from tests.project.support import run, write_policy
from tests.support import describe_model, edit, make_results, refused, results_of, write

RIGHT = {"clean": [1] * 99 + [0], "corruption/fog/1": [1] * 99 + [0]}


def resealed(results, table):
    """With hashes that fit, as if the measuring code itself had lost or spoilt the rows."""
    return Results(
        table, results.provenance.model_copy(update={"predictions_sha256": table_digest(table)})
    )


def rewrite(folder, change):
    path = folder / "predictions.parquet"
    pq.write_table(change(pq.read_table(path)), path)


def cut(path):
    write(path, path.read_bytes()[:-30])


def without_rows(folder, start, stop):
    results = Results.load(folder)
    table = results.predictions
    resealed(results, pa.concat_tables([table[:start], table[stop:]])).save_part(folder)


def with_nan(folder):
    results = Results.load(folder)
    column = pa.array([float("nan")] + [0.5] * 199, results.predictions["confidence"].type)
    resealed(results, results.predictions.set_column(6, "confidence", column)).save_part(folder)


FAULTS = {
    "no folder": shutil.rmtree,
    "no table": lambda folder: (folder / "predictions.parquet").unlink(),
    "no provenance": lambda folder: (folder / "provenance.json").unlink(),
    "cut table": lambda folder: cut(folder / "predictions.parquet"),
    "cut provenance": lambda folder: cut(folder / "provenance.json"),
    "dropped row": lambda folder: rewrite(folder, lambda table: table[:-1]),
    "mended answers": lambda f: rewrite(f, lambda t: t.set_column(4, "prediction", t["label"])),
    "borrowed fingerprint": lambda f: edit(f / "provenance.json", '(onnx_sha256": )".*"', r'\1"x"'),
    "lost clean photo": lambda folder: without_rows(folder, 99, 100),
    "lost noisy photo": lambda folder: without_rows(folder, 199, 200),
    "lost condition": lambda folder: without_rows(folder, 100, 200),
    "NaN": with_nan,
    "other seed": lambda folder: make_results(RIGHT, "c", seed=1).save(folder),
    "other photos": lambda folder: make_results({n: [1] * 101 for n in RIGHT}, "c").save(folder),
}


@pytest.mark.parametrize("side", ["new", "old"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_on_either_side_turns_a_pass_into_exit_2(tmp_path, monkeypatch, side, fault):
    monkeypatch.chdir(tmp_path)
    for name in ("new", "old"):
        make_results(RIGHT, name).save(name)
    write_policy(tmp_path, {"metric": "*/top1", "max_drop": "10%"})
    command = ("gate", "new", "old", "--policy", "policy.yaml", "--out", "out", "--no-gallery")
    assert run(*command).exit_code == 0
    FAULTS[fault](tmp_path / side)
    result = run(*command)
    assert result.exit_code == 2
    assert "crashed" not in result.output
    assert not (tmp_path / "out/verdict.json").exists()


def test_a_table_changed_in_memory_is_refused():
    results = make_results(RIGHT)
    with refused("changed since they were measured"):
        judge(Results(results.predictions[:-1], results.provenance), None, {"min": 0.5})


def test_a_photo_that_got_no_answer_counts_as_wrong():
    rows = [Row("a.jpg", "clean", 0, Prediction([0], 1)), Row("b.jpg", "clean", 0, None)]
    assert judge(results_of(rows), None, {"min": 0.6}).outcome == "regressed"


def test_an_index_means_one_class_to_both_models():
    """Every label is the index 0. A class may be renamed or added, but not moved."""

    def against(*classes):
        new = make_results(RIGHT, describe_model(onnx_sha256="new", classes=classes))
        return judge(new, make_results(RIGHT), {"min": 0.5})

    assert against("crimson", "green", "blue").passed
    assert against("red", "green", "blue", "pink").passed
    for classes in (("pink", "red", "green", "blue"), ("green", "blue", "pink")):
        with refused(f"is {classes[0]} to one and red to the other"):
            against(*classes)
