import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from robustgate.data.manifest import pull_manifest, seeded_order
from robustgate.data.sources import LabelledFile, open_source
from tests.support import encode, refused, tinted, write, write_photos


def pull(source, images=None, seed=0):
    return pull_manifest(open_source(str(source)), images, seed)


def paths(manifest):
    return [photo.path for photo in manifest.photos]


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "photos", per_class=4)


def test_the_sample_has_twenty_labelled_photos():
    labels = {photo.path: photo.label for photo in pull("sample").photos}
    assert len(labels) == 20
    assert labels["imagenet_00_243.jpg"] == "n02108422"  # bull mastiff


def test_subsets_are_nested_and_seeded(photos):
    assert paths(pull(photos, 5)) == paths(pull(photos))[:5]
    assert paths(pull(photos, seed=1)) != paths(pull(photos))


@given(st.lists(st.integers(1, 30), min_size=1, max_size=5), st.integers(), st.randoms())
def test_every_prefix_holds_the_classes_in_proportion(sizes, seed, random):
    files = [LabelledFile(f"{c}/{n}", str(c)) for c, size in enumerate(sizes) for n in range(size)]
    order = seeded_order(files, seed)
    assert sorted(order) == sorted(files)
    assert seeded_order(random.sample(files, len(files)), seed) == order
    for length in range(len(order)):
        taken = Counter(file.label for file in order[:length])
        shares = [(taken[str(c)], size) for c, size in enumerate(sizes)]
        # One fraction of every class has been taken, to within a photo.
        assert max((n - 1) / size for n, size in shares) <= min(
            (n + 1) / size for n, size in shares
        )


def test_the_hash_follows_bytes_and_labels_but_not_the_folder(photos, tmp_path):
    first = pull(photos).summary().sha256
    assert pull(shutil.copytree(photos, tmp_path / "copy")).summary().sha256 == first
    write(photos / "red/0.jpg", (photos / "red/0.jpg").read_bytes() + b"\0")
    second = pull(photos).summary().sha256
    (photos / "red").rename(photos / "pink")
    assert len({first, second, pull(photos).summary().sha256}) == 3


def test_clutter_is_ignored(photos):
    before = pull(photos)
    for name in ("README.md", ".DS_Store", "red/._0.jpg", "red/Thumbs.db", "__MACOSX/red/0.jpg"):
        write(photos / name, "clutter")
    write(photos / "red/.ipynb_checkpoints/0-checkpoint.jpg", "clutter")
    (photos / "red/loop").symlink_to(photos)
    assert pull(photos) == before


def test_awkward_names_and_links_are_read(tmp_path):
    rng = np.random.default_rng(0)
    names = ["a b/café 1.JPG", "a b/deep/er/2.jpeg", "c/linked.png", "d/3.webp"]
    for path in (f"photos/{names[0]}", f"photos/{names[1]}", "file.png", "folder/3.webp"):
        write(tmp_path / path, encode(tinted(rng, 0)))
    (tmp_path / "photos/c").mkdir()
    (tmp_path / "photos/c/linked.png").symlink_to(tmp_path / "file.png")
    (tmp_path / "photos/d").symlink_to(tmp_path / "folder")
    found = {photo.path: photo.label for photo in pull(tmp_path / "photos").photos}
    assert found == dict(zip(names, ["a b", "a b", "c", "d"], strict=True))


def test_the_same_bytes_count_once_and_the_subset_is_refilled(photos):
    first, second = paths(pull(photos, 2))
    shutil.copy(photos / first, photos / second)
    manifest = pull(photos, 5)
    assert len({photo.sha256 for photo in manifest.photos}) == 5
    assert [(d.path, d.of) for d in manifest.duplicates] == [(second, first)]


def test_every_bad_file_is_listed_at_once(photos):
    write(photos / "red/empty.jpg", "")
    write(photos / "blue/phone.heic", "not readable")
    (photos / "green/gone.jpg").symlink_to("nowhere")
    with refused("3 files", "red/empty.jpg: the file is empty", "phone.heic", "gone.jpg: No such"):
        pull(photos)


def test_skipping_refills_the_subset_whether_or_not_decoding_is_asked_for(photos):
    order = paths(pull(photos))
    write(photos / order[0], (photos / order[0]).read_bytes()[:-60])
    write(photos / order[3], "<html>")
    with refused("skip_unreadable"):
        pull(photos, 3)
    source = open_source(str(photos))
    manifest = pull_manifest(source, 3, 0, skip_unreadable=True)
    assert paths(manifest) == [order[1], order[2], order[4]]
    assert [file.path for file in manifest.summary().skipped] == [order[0], order[3]]
    assert pull_manifest(source, 3, 0, decode=False, skip_unreadable=True) == manifest


def test_skipping_every_file_is_an_error(tmp_path):
    write(tmp_path / "photos/red/0.jpg", "")
    with refused("That leaves none", "red/0.jpg: the file is empty"):
        pull_manifest(open_source(str(tmp_path / "photos")), None, 0, skip_unreadable=True)


def test_a_class_behind_a_broken_link_is_not_dropped(photos):
    (photos / "pink").symlink_to("unmounted/pink")
    with refused("pink links to something that is missing"):
        pull(photos)


def test_a_photo_that_changes_after_hashing_is_refused(photos):
    photo = pull(photos).photos[0]
    write(photos / photo.path, "other")
    with refused("has changed"):
        photo.read(photos)


def test_unusable_folders(photos, tmp_path):
    with refused("gone does not exist"):
        pull(tmp_path / "gone")
    with refused("is not a folder"):
        pull(photos / "red/0.jpg")
    with refused("outside any class folder: 0.jpg"):
        pull(photos / "red")
    with refused("images is 13", "has 12 photos"):
        pull(photos, 13)
    (tmp_path / "empty").mkdir()
    with refused("has no photos"):
        pull(tmp_path / "empty")


def test_a_folder_named_like_a_source_is_not_passed_over(photos, monkeypatch):
    monkeypatch.chdir(photos.rename(photos.with_name("sample")).parent)
    with refused("Write ./sample"):
        pull("sample")
    assert len(pull("./sample").photos) == 12
