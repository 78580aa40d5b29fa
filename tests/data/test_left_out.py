"""Every file is measured, known not to be a photo, or refused by name, in every form of source."""

import tarfile

import fsspec
import pytest

from robustgate.data.labels import match_labels
from tests.data.helpers import PHOTOS, below, label_file, pull, write_archive, write_folder
from tests.support import COLOURS, refused, write

BLUE = [name for name in PHOTOS if name.startswith("blue/")]
OTHERS = {name: content for name, content in PHOTOS.items() if name not in BLUE}
JPEG = PHOTOS[BLUE[0]]
BINARY = b"\0\0\0\x0cjP  "
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"


@pytest.fixture(params=["folder", "a.zip", "a.tar.gz", "remote"])
def store(request, tmp_path):
    def store(files):
        if request.param == "folder":
            return write_folder(tmp_path / "photos", files)
        if request.param != "remote":
            return write_archive(tmp_path / request.param, below("top/val/", files))
        fsspec.filesystem("memory").pipe(below(f"/{tmp_path.name}/", files))
        return f"memory://{tmp_path.name}"

    return store


def blue_as(form, content=None):
    return OTHERS | {form.format(n): content or PHOTOS[name] for n, name in enumerate(BLUE)}


def matched(source):
    manifest = pull(source, None)
    return match_labels(manifest.labels, COLOURS, "photos", manifest.empty)


def test_a_photo_is_measured_whatever_its_name(store):
    names = [
        "IMG_001",
        "a.jpg?w=300",
        "b.JPG ",
        "view.php",
        "c.jpg.1",
        "1.2.840",
        ".d.jpg",
        "e.bin",
    ]
    names += [f"scan{number}" for number in range(40)]
    files = OTHERS | {f"blue/{name}": JPEG + name.encode() for name in names}
    assert {photo.path for photo in pull(store(files | {"README": b"Hi"}), None).photos} == {*files}


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.jp2", BINARY), ("a.dcm", b"text"), ("a.xyz", BINARY), ("IM0", BINARY), ("a.NEF", JPEG)],
)
def test_what_may_be_a_photo_but_cannot_be_read_is_named(store, name, content):
    with refused(f"blue/{name}", "convert"):
        pull(store(PHOTOS | {f"blue/{name}": content}), None)


def test_clutter_changes_nothing(store, tmp_path):
    texts = ["LICENSE", "AUTHORS", ".gitignore", "red.dvc", "red/r0.jpg.dvc", "old.csv.dvc"]
    texts += ["red/r0.xml", "red/r0.txt", "red/r0.jpg.cat", "red/r0.jpg:Zone.Identifier"]
    texts += ["index.html", "logo.svg", "annotations/r0.json", "red/desktop.ini"]
    binaries = [".DS_Store", "red/Thumbs.db", "red/._r0.jpg", "red/.thumbnails/r0.png", "val.zip"]
    binaries += ["red/r0.CR2", "red/r0.MOV", "red/r0.jpg_original", "red/r0.npy", "labels.cache"]
    clutter = dict.fromkeys(texts, b"text\n") | dict.fromkeys(binaries, BINARY) | {"_SUCCESS": b""}
    source = store(PHOTOS | clutter)
    assert pull(source).summary() == pull(write_folder(tmp_path / "clean")).summary()
    assert len(matched(source)) == 3


@pytest.mark.parametrize(
    "name",
    ["blue/.gitkeep", "blue/0.txt", "blue/0.html", "blue/.a/0.jpg", ".blue/0.jpg", "blue.zip"],
)
def test_a_class_without_photos_is_refused(store, name):
    with refused("no photo of the model's classes", "blue"):
        matched(store(OTHERS | {name: b"text"}))


def test_an_empty_folder_counts_only_if_it_is_a_class(tmp_path):
    photos = write_folder(tmp_path / "photos", OTHERS)
    (photos / "results").mkdir()
    assert matched(photos) == {"red": 0, "green": 1}
    (photos / "blue").mkdir()
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(photos, ".")
    for source in (photos, tmp_path / "a.tar"):
        with refused("classes blue:"):
            matched(source)
    with refused("classes 2:"):
        match_labels(["0", "1"], COLOURS, "photos", ["2", "2024"])


@pytest.mark.parametrize(
    ("name", "content", "remedy"),
    [
        ("pink.dvc", b"outs:", "dvc pull"),
        ("blue/9.jpg.dvc", b"outs:", "dvc pull"),
        ("blue/.9.jpg.icloud", BINARY, "Fetch them"),
        ("blue/9.jpg", LFS, "git lfs pull"),
        ("blue/IMG_9", LFS, "git lfs pull"),
        ("blue/more.zip", BINARY, "Unpack"),
    ],
)
def test_photos_that_are_out_of_reach_are_never_skipped(store, name, content, remedy):
    with refused(name, remedy):
        pull(store(PHOTOS | {name: content}), None, skip_unreadable=True)


def test_a_loose_photo_without_a_suffix(tmp_path):
    with refused("outside any class folder: IMG_001"):
        pull(write_folder(tmp_path / "photos", PHOTOS | {"IMG_001": JPEG}))


def test_a_link_to_a_class_in_an_archive(tmp_path):
    (write_folder(tmp_path / "photos", OTHERS) / "blue").symlink_to("/mnt/blue")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(tmp_path / "photos", "photos")
    with refused("'photos/blue' is a link"):
        pull(tmp_path / "a.tar")


@pytest.mark.parametrize("images", [3, None])
def test_skipping_cannot_take_a_class_away(tmp_path, images):
    photos = write_folder(tmp_path / "photos", blue_as("blue/{}.jp2", BINARY))
    with refused("no usable photo labelled 'blue'", ".jp2: it is none of"):
        pull(photos, images, skip_unreadable=True)


def test_duplicates_cannot_take_a_class_away(tmp_path):
    first = pull(write_folder(tmp_path / "all")).photos[0].path
    files = dict.fromkeys(PHOTOS, PHOTOS[first])
    with refused("no usable photo", f"the same bytes as {first}"):
        pull(write_folder(tmp_path / "same", files), None)


def test_a_subset_names_the_classes_that_it_lacks(tmp_path, caplog):
    manifest = pull(write_folder(tmp_path / "photos"), 2)
    (absent,) = set(COLOURS) - {photo.label for photo in manifest.photos}
    assert f"none labelled {absent}" in caplog.text


@pytest.mark.parametrize("form", ["blue/{}", "blue/{}.jxl", "#{}"])
def test_a_label_files_first_rows_are_not_taken_for_titles(store, form):
    files = blue_as(form)
    rows = sorted(f"{name},{name.split('/')[0] if name in OTHERS else 'blue'}\n" for name in files)
    files |= {"bare.csv": "".join(rows).encode()}
    files |= {"headed.csv": "./".join(["path,label\n", *rows]).encode()}
    source = store(files)
    with refused("line 1 names the photo", "path,label"):
        pull(f"{source}/bare.csv")
    assert len(pull(f"{source}/headed.csv", None).photos) == 12


def test_only_a_label_file_that_was_named_may_leave_photos_out(tmp_path):
    archive = write_archive(tmp_path / "a.zip", PHOTOS | {"labels.csv": label_file(), "x/9": JPEG})
    with refused("1 photo that its labels.csv does not list: x/9", "ARCHIVE/labels.csv"):
        pull(archive)
    assert pull(archive / "labels.csv").available == 12
    photos = write_folder(tmp_path / "photos", PHOTOS | {"x/9.jp2": BINARY})
    assert pull(write(photos / "val.csv", label_file())).available == 12
