"""Kills, failed writes, damage and sharing, with real processes."""

import sys

import pytest

import robustgate
from robustgate.evaluation import shards
from robustgate.evaluation.row_cache import RowCache, to_cached
from robustgate.results.table import Prediction, Row, to_table
from robustgate.storage.cache.entries import list_entries
from robustgate.storage.cache.pruning import prune
from tests.evaluation.processes import PAUSE_AT_SHARD, colour_project, finish, predictions, start
from tests.support import write

# After two shards, the system refuses any file over 100 bytes.
FULL_DISK = """
import resource
def fill(event, arguments, written=[]):
    if event == "os.rename" and os.sep + "shards" + os.sep in os.fspath(arguments[1]):
        written.append(1)
        if len(written) == 2:
            resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
sys.addaudithook(fill)
"""


@pytest.fixture
def command(tmp_path):
    return [*colour_project(tmp_path), "--out", "out"]


@pytest.fixture
def evaluate(command, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_IMAGES", 4)
    monkeypatch.setenv("ROBUSTGATE_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return lambda **options: (
        robustgate.evaluate(
            "card.yaml", "photos", suite="suite.yaml", device="cpu", **options
        ).predictions
    )


def stored(folder):
    return {path: path.stat().st_ino for path in folder.glob("cache/shards/*/*.parquet")}


def paused(folder, command, number):
    process = start(folder, *command, prelude=PAUSE_AT_SHARD.format(number=number))
    assert process.stdout.readline() == "paused\n", finish(process)
    return process


def test_a_killed_run_repeats_only_the_shard_in_flight(command, evaluate, tmp_path):
    process = paused(tmp_path, command, 3)
    process.kill()
    process.communicate()
    kept = stored(tmp_path)
    assert (len(kept), len(list(tmp_path.rglob("*.partial")))) == (2, 1)

    assert evaluate().equals(evaluate(cache=False))
    assert len(stored(tmp_path)) == 3
    assert kept.items() <= stored(tmp_path).items()
    assert not [*tmp_path.rglob("*.partial"), *tmp_path.rglob("*.start")]


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
def test_a_full_disk_stops_the_run_and_keeps_what_was_finished(command, evaluate, tmp_path):
    log = finish(start(tmp_path, *command, prelude=FULL_DISK), code=2)
    assert "Could not write to the cache" in log
    assert "will resume" in log
    kept = stored(tmp_path)
    assert len(kept) == 2
    assert not [*tmp_path.glob("out/*"), *tmp_path.rglob("*.partial")]

    assert evaluate().equals(evaluate(cache=False))
    assert kept.items() <= stored(tmp_path).items()


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
def test_an_export_that_does_not_fit_leaves_nothing(command, tmp_path):
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert "Could not write to the cache" in finish(start(tmp_path, *command, prelude=full), code=2)
    assert not list_entries(tmp_path / "cache")


def test_two_runs_share_a_cache_and_a_prune_spares_them(command, evaluate, tmp_path):
    first = paused(tmp_path, command, 2)
    held = list_entries(tmp_path / "cache")
    assert prune(tmp_path / "cache", 0).freed == 0
    assert list_entries(tmp_path / "cache") == held

    kept, second = stored(tmp_path), evaluate()
    assert kept.items() <= stored(tmp_path).items()
    finish(first)  # which now writes each shard that the second has written
    expected = evaluate(cache=False)
    assert all(t.equals(expected) for t in (second, predictions(tmp_path / "out"), evaluate()))
    assert prune(tmp_path / "cache", 0).left == 0


def test_damage_to_every_entry_changes_no_result(evaluate, tmp_path):
    expected = evaluate()
    for spoil in (
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: bytes(byte ^ (at % 50 == 30) for at, byte in enumerate(data)),
    ):
        for pattern in ("onnx/*.onnx", "onnx/*.sha256", "shards/*/*"):
            for path in (paths := list((tmp_path / "cache").glob(pattern))):
                write(path, spoil(path.read_bytes()))
            assert paths
            assert evaluate().equals(expected)


def test_no_flipped_byte_gives_other_rows(tmp_path):
    key, photos = "a" * 64, {"0.jpg"}
    table = to_table([Row(f"{n}.jpg", "clean", n, Prediction([n, 5], 0.5)) for n in range(3)])
    RowCache(tmp_path, key).write(table)
    (path,) = tmp_path.glob("shards/*/*")
    whole, refusals = path.read_bytes(), 0
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :])
        read = RowCache(tmp_path, key).read(photos)
        assert not read or read.equals(table)
        refusals += not read
    assert refusals > len(whole) / 10


def test_a_whole_entry_under_another_key_is_refused(tmp_path):
    RowCache(tmp_path, "a" * 64).write(to_cached([Row("photo", "clean", None, None)]))
    (path,) = tmp_path.glob("shards/*/*")
    write(tmp_path / "shards/bb" / path.name.replace("a" * 64, "b" * 64), path.read_bytes())
    assert [len(RowCache(tmp_path, key * 64).read({"photo"})) for key in "ab"] == [1, 0]


def test_a_run_keeps_the_cache_within_its_limit(evaluate, tmp_path, monkeypatch, caplog):
    evaluate()
    earlier = stored(tmp_path)
    monkeypatch.setenv("ROBUSTGATE_CACHE_LIMIT", "1kB")
    evaluate(seed=1)
    assert len(stored(tmp_path)) == 3
    assert not earlier.keys() & stored(tmp_path).keys()
    assert "Raise ROBUSTGATE_CACHE_LIMIT" in caplog.text
