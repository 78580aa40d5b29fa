import os
import shutil
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import robustgate
from robustgate.cli.main import app
from robustgate.storage.cache.entries import list_entries
from robustgate.storage.cache.in_use import cache_entry, job
from robustgate.storage.cache.pruning import prune
from robustgate.storage.cache.sizes import cache_limit
from tests.support import refused, write

# Oldest first, 1,000 bytes each.
FILES = (
    f"weights/{'a' * 64}.pt",
    f"data/archive-{'b' * 16}/files/cat/1.jpg",
    f"shards/cc/{'c' * 64}.parquet",
    f"onnx/{'d' * 64}.onnx",
)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("ROBUSTGATE_CACHE", str(tmp_path))
    for age, name in enumerate(FILES):
        with job():
            cache_entry(*name.partition("/files")[0].split("/", 1))
        write(tmp_path / name, b"0" * 1000)
        os.utime(tmp_path / name.partition("/files")[0], (age, age))
    return tmp_path


def kinds(home):
    return [entry.kind for entry in list_entries(home)]


def test_the_least_recently_used_goes_first(home):
    with job():
        cache_entry("weights", f"{'a' * 64}.pt")
    assert prune(home, 4000) == prune(home, None) == (0, 0, 4000)
    assert prune(home, 2500) == (2, 2000, 2000)
    assert kinds(home) == ["onnx", "weights"]
    assert not list((home / "data").iterdir())


def test_another_process_keeps_its_entry_until_it_is_killed(home):
    code = (
        "from robustgate.storage.cache.in_use import cache_entry\n"
        f"print(cache_entry('data', 'archive-{'b' * 16}'), flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as process:
        assert process.stdout.readline()
        assert prune(home, 0).left == 1000
        assert (home / FILES[1]).exists()
        process.kill()
    assert prune(home, 0).left == 0


def test_an_entry_claimed_during_a_prune_is_spared(home, monkeypatch):
    def claim_after_the_leases_were_read(home):
        cache_entry("weights", f"{'a' * 64}.pt")

    monkeypatch.setattr(
        "robustgate.storage.cache.pruning.in_use_since", claim_after_the_leases_were_read
    )
    with job():
        prune(home, 0)
    assert kinds(home) == ["weights"]


def test_what_was_used_before_the_job_began_is_not_spared(home):
    recent = write(home / FILES[0], b"0").stat().st_mtime - 60
    os.utime(home / FILES[0], (recent, recent))
    with job():
        cache_entry("onnx", f"{'d' * 64}.onnx")
        prune(home, 0)
        assert kinds(home) == ["onnx"]


def test_files_that_are_not_ours_are_left_alone(home, tmp_path_factory):
    md5, sha256 = "9" * 32, "9" * 64
    names = ["data/train/1.jpg", "weights/best.pt", "weights/resnet50.partial", "leases/a.start"]
    names += [f"data/{md5}.jpg", f"data/{sha256}/1.jpg", f"data/archive-{'9' * 16}/1.jpg"]
    names += [f"weights/{sha256}.pt", f"weights/{'a' * 64}.json", f"onnx/{md5}.onnx.partial"]
    names += [f"onnx/{sha256}.onnx", f"shards/99/{sha256}.parquet", f"versions/{sha256}/card.yaml"]
    names += [f"descriptions/{sha256}.json"]
    theirs = [write(home / name, "mine") for name in names]
    theirs.append(write(home / f"onnx/{sha256}.sha256", sha256))
    theirs.append(write(tmp_path_factory.mktemp("outside") / "1.jpg", "mine"))
    (home / f"data/archive-{'e' * 16}").symlink_to(theirs[-1].parent)
    with job():  # as for a card whose pinned weights the user has put there
        cache_entry("weights", f"{sha256}.pt")
    assert prune(home, 0) == (4, 4000, 0)
    assert all(path.exists() for path in theirs)
    assert (home / f"data/archive-{'e' * 16}").is_symlink()


def test_a_path_is_ours_only_until_its_entry_is_gone(home):
    prune(home, 0)
    theirs = write(home / FILES[0], "mine")
    assert prune(home, 0).entries == 0
    assert theirs.exists()


def test_what_a_killed_job_was_writing_goes_whatever_the_limit(home):
    code = (
        "import os\n"
        "from robustgate.storage.cache.in_use import cache_entry, cache_scratch\n"
        "from robustgate.storage.files import replacing\n"
        "with cache_scratch('weights'), replacing(cache_entry('onnx', 'new.onnx')) as partial:\n"
        "    partial.write_text('half'); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    assert prune(home, None) == (2, 4, 4000)


def test_entries_without_the_ledger_are_known_by_their_content(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("ROBUSTGATE_CACHE", str(home := tmp_path / "cache"))
    archive = shutil.make_archive(tmp_path / "photos", "zip", tiny / "photos")
    robustgate.evaluate(tiny / "good.yaml", archive, only="clean", device="cpu")
    before = {entry.path for entry in list_entries(home)}
    assert set(kinds(home)) == {"shards", "onnx", "descriptions", "data"}
    shutil.rmtree(home / "robustgate-ledger")
    assert {entry.path for entry in list_entries(home)} == before
    (receipt,) = home.glob("onnx/*.sha256")
    os.utime(receipt, (0, 0))
    assert prune(home, sum(entry.size for entry in list_entries(home)) - 1).entries == 1
    prune(home, 0)
    assert not any(path.exists() for path in before)


@pytest.mark.parametrize("linked", [False, True])
def test_unrecorded_weights_are_ours_only_in_our_own_folder(tmp_path, monkeypatch, linked):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    weights = write(tmp_path / ("disk" if linked else "robustgate") / FILES[0], "0")
    if linked:
        (tmp_path / "robustgate").symlink_to("disk")
    prune(tmp_path / "robustgate", 0)
    assert weights.exists() == linked


@pytest.mark.parametrize(
    ("text", "size"),
    [("", 20 * 10**9), ("1.5 gb", 15 * 10**8), ("2MiB", 2**21), ("5G", 5 * 10**9), ("0", 0)],
)
def test_the_limit_is_read(monkeypatch, text, size):
    monkeypatch.setenv("ROBUSTGATE_CACHE_LIMIT", text)
    assert cache_limit() == size


@pytest.mark.parametrize("text", ["20", "-1GB", "lots", "1e9"])
def test_a_limit_that_could_be_misread_is_refused(monkeypatch, text):
    monkeypatch.setenv("ROBUSTGATE_CACHE_LIMIT", text)
    with refused(f"ROBUSTGATE_CACHE_LIMIT is '{text}'", "20GB"):
        cache_limit()


def test_the_commands(home, monkeypatch):
    def run(*arguments, code=0):
        result = CliRunner().invoke(app, ["cache", *arguments])
        assert result.exit_code == code
        return " ".join(result.output.split())

    assert "onnx 1.0 kB exports" in run("show")
    assert "total 4.0 kB of 20.0 GB" in run("show")
    monkeypatch.setenv("ROBUSTGATE_CACHE_LIMIT", "3kB")
    assert run("prune") == "Removed 1 item, 1.0 kB. 3.0 kB is left."
    assert "--to is 'all'" in run("prune", "--to", "all", code=2)
    assert run("prune", "--to", "0") == "Removed 3 items, 3.0 kB. 0 B is left."
    monkeypatch.setenv("ROBUSTGATE_CACHE_LIMIT", "none")
    assert "total 0 B with no limit" in run("show")
