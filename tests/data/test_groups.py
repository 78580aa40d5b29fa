import numpy as np
from PIL import Image, ImageEnhance

from robustgate.data.manifest import pull_manifest
from robustgate.data.sources import open_source
from tests.support import encode, write, write_photos


def manifest(source):
    return pull_manifest(open_source(str(source)), None, seed=0)


def test_frames_of_one_scene_are_one_observation_and_other_photos_are_not(tmp_path, sample_photos):
    for number, pixels in enumerate(sample_photos):
        image, (height, width) = Image.fromarray(pixels), pixels.shape[:2]
        frames = [image]
        if number < 10:
            frames += [image.crop((width * n // 100, 0, width, height)) for n in (1, 2, 3)]
            frames += [ImageEnhance.Brightness(image).enhance(1.1), image.reduce(2)]
        for at, frame in enumerate(frames):
            write(tmp_path / f"all/{number}-{at}.jpg", encode(frame, "JPEG", quality=70))
    summary = manifest(tmp_path).summary()
    assert (summary.images, summary.observations) == (70, 20)
    assert all(path.split("-")[0] == first.split("-")[0] for path, first in summary.groups.items())


def test_plain_photos_are_not_taken_for_copies_of_each_other(tmp_path):
    for level in range(20):
        write(tmp_path / f"grey/{level}.png", encode(np.full((32, 32, 3), 10 * level, np.uint8)))
    assert manifest(tmp_path).groups == {}


def test_a_group_column_decides_and_its_values_are_not_in_the_groups(tmp_path, sample_photos):
    write_photos(tmp_path, per_class=2)
    for quality in (80, 90):
        write(tmp_path / f"red/{quality}.jpg", encode(sample_photos[0], "JPEG", quality=quality))
    rows = ["red/0.jpg,red,Ward A", "blue/1.jpg,blue,ward a", "red/1.jpg,red,b", "red/80.jpg,red,"]
    labels = write(tmp_path / "list.csv", "\n".join(["path,label,Group", *rows, "red/90.jpg,red,"]))
    assert manifest(labels).groups == {"blue/1.jpg": "blue/1.jpg", "red/0.jpg": "blue/1.jpg"}


def test_real_photos_of_one_kind_of_thing_are_seldom_grouped(test_data):
    summary = manifest(test_data / "data/clothing/validation").summary()
    assert summary.observations >= 0.99 * summary.images
