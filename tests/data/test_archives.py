"""Zips and tars as people make them."""

import gzip
import stat
import tarfile
import zipfile

import pytest

from robustgate.data import size_limits
from robustgate.data.sources import open_source
from tests.data.helpers import PHOTOS, below, label_file, pull, write_archive, write_folder
from tests.support import refused, write

JPEG = PHOTOS["red/r0.jpg"]
FLAT = {name.split("/")[1]: content for name, content in PHOTOS.items()}
FINDER = {"__MACOSX/photos/red/._r0.jpg": b"fork", "photos/.DS_Store": b"", "README.txt": b"Hello"}

both_formats = pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])


@pytest.fixture
def expected(tmp_path):
    return pull(write_folder(tmp_path / "folder"))


@both_formats
@pytest.mark.parametrize(
    "files",
    [
        PHOTOS,
        below("./data/val/"),
        below("photos/") | FINDER,
        PHOTOS | {"credits.csv": b"who,what", "red/Thumbs.db": b"", "red/labels.csv": b""},
        PHOTOS | {"labels.txt": b"0 red\n1 green\n2 blue\n"},
        below("top/", PHOTOS | {"Labels.CSV": label_file()}) | FINDER,
    ],
    ids=["plain", "top folders", "macOS", "clutter", "list of classes", "label file"],
)
def test_an_archive_gives_the_manifest_of_its_folder(tmp_path, cache, expected, name, files):
    assert pull(write_archive(tmp_path / name, files)) == expected
    assert len(list(cache.rglob("*.jpg"))) == 5


def test_powershell_writes_backslashes(tmp_path, expected):
    files = {name.replace("/", "\\"): content for name, content in below("photos/").items()}
    assert pull(write_archive(tmp_path / "a.zip", files | {"photos\\red\\": b""})) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"], ids=["macOS", "Windows"])
def test_accents_in_a_zip_that_does_not_name_its_encoding(tmp_path, encoding):
    accent = "é".encode(encoding)
    stand_in = "Q" * len(accent)
    archive = write_archive(tmp_path / "a.zip", {f"caf{stand_in}/1.jpg": JPEG})
    write(archive, archive.read_bytes().replace(f"caf{stand_in}".encode(), b"caf" + accent))
    assert pull(archive, 1).photos[0].label == "café"


def test_a_label_file_finds_a_name_whose_accent_macos_has_split(tmp_path):
    files = {"x/cafe\N{COMBINING ACUTE ACCENT}.jpg": JPEG, "labels.csv": "x/café.jpg,red".encode()}
    assert pull(write_archive(tmp_path / "a.zip", files), 1).photos[0].path == "x/café.jpg"


def test_long_names_in_a_tar(tmp_path):
    files = {f"red/{'é' * 90}{number}.jpg": JPEG + bytes(number) for number in range(3)}
    assert pull(write_archive(tmp_path / "a.tar", files), 3) == pull(
        write_folder(tmp_path / "folder", files), 3
    )


@both_formats
def test_the_only_table_labels_photos_that_have_no_class_folders(tmp_path, name):
    files = below("images/", FLAT) | {"truth.csv": label_file(FLAT), "LICENCE.txt": b""}
    folder = write_folder(tmp_path / "folder", files)
    assert pull(write_archive(tmp_path / name, below("top/", files))) == pull(folder / "truth.csv")


@both_formats
def test_a_folder_or_a_label_file_inside_can_be_named(tmp_path, expected, name):
    files = below("val/") | {"train/red/9.jpg": JPEG}
    files |= {"val/mine.csv": label_file(), "meta/val.tsv": label_file()}
    archive = write_archive(tmp_path / name, below("top/", files))
    for inner in ("val", "top/val/", "val/mine.csv", f"val,{archive}/meta/val.tsv"):
        assert pull(f"{archive}/{inner}") == expected
    with refused("has no top/vall", "Did you mean 'top/val'?"):
        pull(archive / "top/vall")
    with refused("has no val/mine.tsv", "top/val/mine.csv"):
        pull(archive / "val/mine.tsv")


def test_a_label_file_beside_it_may_keep_the_top_folder(tmp_path):
    archive = write_archive(tmp_path / "a.zip", files := below("photos/"))
    labels = write(write_folder(tmp_path, files) / "labels.csv", label_file(files))
    assert pull(f"{archive},{labels}") == pull(labels)


def test_a_label_file_is_listed_before_its_archive_is_there(tmp_path):
    source = f"{tmp_path / 'a.zip'},{write(tmp_path / 'labels.csv', label_file())}"
    assert len(open_source(source).everything) == 12
    with refused("are not there", "PHOTOS,LABEL_FILE"):
        pull(source)


def test_two_label_files_are_not_chosen_between(tmp_path):
    files = FLAT | {"test.csv": label_file(FLAT), "train.csv": label_file(FLAT)}
    with refused("several label files (test.csv, train.csv)", "ARCHIVE/test.csv"):
        pull(write_archive(tmp_path / "a.zip", files))


def test_a_replaced_archive_is_read_again(tmp_path, expected):
    assert pull(write_archive(tmp_path / "a.zip")) == expected
    changed = {name: content + b"\0" for name, content in PHOTOS.items()}
    assert pull(write_archive(tmp_path / "a.zip", changed)) == pull(
        write_folder(tmp_path / "b", changed)
    )


@pytest.mark.parametrize("name", ["../x.jpg", "..\\x.jpg", "{root}/x.jpg", "C:/x.jpg"])
def test_nothing_leaves_a_zips_folder(tmp_path, name):
    with refused("could lead outside its folder"):
        pull(write_archive(tmp_path / "a.zip", PHOTOS | {name.format(root=tmp_path): JPEG}))
    assert not list(tmp_path.rglob("*.jpg"))


@pytest.mark.parametrize("path", ["../../x.jpg", "/x.jpg"])
def test_a_label_file_inside_cannot_point_outside(tmp_path, path):
    files = PHOTOS | {"labels.csv": f"{path},red".encode()}
    with refused("labels.csv in", "line 1 has a path outside"):
        pull(write_archive(tmp_path / "a.zip", files), 1)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("external_attr", stat.S_IFLNK << 16, "is a link"),
        ("flag_bits", 1, "is encrypted"),
        ("compress_type", 9, "Unpack it yourself"),
        ("CRC", 0, "not a whole zip archive"),
        ("file_size", (1 << 30) + 1, "is over 1 GiB"),
    ],
)
def test_a_member_that_cannot_be_unpacked(tmp_path, cache, field, value, message):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("red/1.jpg", JPEG)
        setattr(archive.getinfo("red/1.jpg"), field, value)
    with refused("a.zip", message):
        pull(tmp_path / "a.zip", 1)
    assert not list(cache.rglob("*.jpg*"))


def test_a_cut_zip_is_refused(tmp_path):
    archive = write_archive(tmp_path / "a.zip")
    with refused("not a whole zip archive"):
        pull(write(archive, archive.read_bytes()[:-30]))


def test_a_header_that_claims_too_much_is_refused_without_reading_on(tmp_path):
    header = tarfile.TarInfo("padding.bin")
    header.size = 2 << 30
    with refused("unpacks to over 1 GiB"):
        pull(write(tmp_path / "a.tgz", gzip.compress(header.tobuf())))


@both_formats
def test_too_many_members(tmp_path, monkeypatch, name):
    monkeypatch.setattr(size_limits, "MAX_MEMBERS", 11)
    with refused("over 11 files"):
        pull(write_archive(tmp_path / name))


def test_the_limits_leave_room_for_imagenet_c():
    four_corruptions, largest_tar = 4 * 5 * (50_000 + 1000), 23 * 10**9
    assert 2 * four_corruptions < size_limits.MAX_MEMBERS
    assert 2 * largest_tar < size_limits.unpacked_limit(largest_tar)
