import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from robustgate.training.held_out import require_apart
from robustgate.training.jobs import pull_training_photos
from tests.support import encode, refused, write


def compare(train, test, allowed=False):
    """Each is a list of files' bytes."""
    for folder, files in (("ours", train), ("theirs", test)):
        for number, content in enumerate(files):
            write(Path(folder, "a", f"{number}.jpg"), content)
    ours, theirs = (pull_training_photos(folder, None) for folder in ("ours", "theirs"))
    require_apart(ours, [theirs], allowed)


@pytest.mark.parametrize(("shrink", "kind"), [(1, "BMP"), (1, "JPEG"), (2, "JPEG"), (2, "WEBP")])
def test_a_copy_that_was_resized_or_saved_again_is_refused(sample_photos, shrink, kind):
    files = [encode(photo, "JPEG", quality=95) for photo in sample_photos]
    copy = encode(Image.fromarray(sample_photos[13]).reduce(shrink), kind)
    with refused("1 photo of ours, edited or saved again: a/10.jpg = a/3.jpg."):
        compare([*files[:10], copy], files[10:])


@pytest.mark.parametrize(
    ("change", "kind"),
    [(lambda own: own // 24, "BMP"), (lambda own: np.hstack([own, own[:, ::-1]]), "JPEG")],
    ids=["faint", "symmetric"],
)
def test_copies_whose_perceptual_hash_is_unstable_are_refused(sample_photos, change, kind):
    photos = [change(photo) for photo in sample_photos]
    with refused("20 photos of ours, edited or saved again"):
        compare([encode(photo, kind) for photo in photos], [*map(encode, photos)])


EDITS = {
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.25),
    "faded": lambda image: ImageEnhance.Contrast(image).enhance(0.6),
    "trimmed": lambda image: image.crop((image.width // 50, 0, *image.size)),
}


@pytest.mark.parametrize("change", EDITS)
def test_an_edited_copy_is_refused_unless_that_is_allowed(sample_photos, change, caplog):
    files = [encode(photo, "JPEG", quality=95) for photo in sample_photos]
    train = [*files[:10], encode(EDITS[change](Image.fromarray(sample_photos[13])), "JPEG")]
    with refused("1 photo of ours", "a/10.jpg = a/3.jpg.", "allow_near_duplicates: true"):
        compare(train, files[10:])
    compare(train, files[10:], allowed=True)
    assert "ours has 1 near-duplicate of photos in theirs: a/10.jpg = a/3.jpg." in caplog.text
    with refused("uses 1 photo of ours: a/11.jpg = a/9.jpg."):
        compare([*train, files[19]], files[10:], allowed=True)


def test_every_pair_that_the_gate_would_group_is_named(sample_photos, caplog):
    views = [photo[:, shift:] for photo in sample_photos[:6] for shift in (0, photo.shape[1] // 16)]
    compare([*map(encode, views[::2])], [*map(encode, views[1::2])], allowed=True)
    for number, view in enumerate(views):
        write(Path(f"both/a/{number // 2}-{number % 2}.png"), encode(view))
    grouped = {path[2] for path in pull_training_photos("both", None).manifest.groups}
    assert 0 < len(grouped) < 6
    assert set(re.findall(r"a/(\d).jpg = a/\1.jpg", caplog.text)) == grouped


@pytest.mark.slow
def test_different_clothes_on_one_bed_are_warned_of_and_not_refused(test_data, caplog):
    sets = ("train", "validation", "test")
    train, *others = (pull_training_photos(f"{test_data}/data/clothing/{s}", None) for s in sets)
    require_apart(train, others)
    assert caplog.text.count("near-duplicates of photos in") == 2


def test_the_photos_of_a_fixed_camera_are_not_copies(sample_photos):
    rng, scene = np.random.default_rng(0), sample_photos[0][:64, :64]
    shots = [(scene + rng.normal(0, 3, scene.shape)).clip(0, 255) for _ in range(60)]
    files = [encode(shot.astype(np.uint8)) for shot in shots]
    compare(files[:30], files[30:])


def test_blank_photos_are_not_copies():
    files = [encode(np.full((8, 8, 3), level, np.uint8)) for level in (100, 101, 200)]
    compare(files[:1], files[1:])
