from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from robustgate.training.held_out import require_apart
from robustgate.training.jobs import pull_training_photos
from tests.support import encode, refused, write


def compare(train, test):
    """Each is a list of files' bytes."""
    for folder, files in (("ours", train), ("theirs", test)):
        for number, content in enumerate(files):
            write(Path(folder, "a", f"{number}.jpg"), content)
    require_apart(pull_training_photos("ours", None), [pull_training_photos("theirs", None)])


@pytest.mark.parametrize(("shrink", "kind"), [(1, "BMP"), (1, "JPEG"), (2, "JPEG"), (2, "WEBP")])
def test_a_copy_that_was_resized_or_saved_again_is_refused(sample_photos, shrink, kind):
    files = [encode(photo, "JPEG", quality=95) for photo in sample_photos]
    copy = encode(Image.fromarray(sample_photos[13]).reduce(shrink), kind)
    with refused("1 photo of ours, resized or saved again: a/10.jpg = a/3.jpg."):
        compare([*files[:10], copy], files[10:])


def test_the_photos_of_a_fixed_camera_are_not_copies(sample_photos):
    rng, scene = np.random.default_rng(0), sample_photos[0][:64, :64]
    shots = [(scene + rng.normal(0, 3, scene.shape)).clip(0, 255) for _ in range(60)]
    files = [encode(shot.astype(np.uint8)) for shot in shots]
    compare(files[:30], files[30:])


def test_blank_photos_are_not_copies():
    files = [encode(np.full((8, 8, 3), level, np.uint8)) for level in (100, 101, 200)]
    compare(files[:1], files[1:])
