from io import BytesIO

import numpy as np
import pytest
from scipy.io import savemat

from robustgate.data.sources import open_source
from tests.support import refused, write, write_tar

NAMES = [f"ILSVRC2012_val_0000000{number}" for number in (1, 2, 3)]
WNIDS = ["n01751748", "n09193705", "n02105855"]
INDICES = [65, 970, 230]
IDS = b"490\n361\n171\n"


def meta():
    synsets = np.array(
        list(zip([171, 361, 490], WNIDS[::-1], strict=True)),
        [("ILSVRC2012_ID", "O"), ("WNID", "O")],
    )
    savemat(file := BytesIO(), {"synsets": synsets})
    return file.getvalue()


def lines(pattern):
    rows = zip(NAMES, INDICES, WNIDS, strict=True)
    return "".join(pattern.format(name=n, index=i, wnid=w) + "\n" for n, i, w in rows)


def labels(source):
    return [file.label for file in open_source(f"imagenet:{source}").labelled()]


@pytest.fixture
def val(tmp_path):
    for name in NAMES:
        write(tmp_path / f"ILSVRC/Data/CLS-LOC/val/{name}.JPEG", name)
    return tmp_path / "ILSVRC/Data/CLS-LOC/val"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("val.txt", lines("{name}.JPEG {index}")),
        ("val.txt", lines("val\\{name}.JPEG\t{wnid}\r\n").encode("utf-16")),
        (
            "val.txt",
            ("Labels\n\nFile;Label\n" + lines('"{name}.jpeg";{index};')).encode("utf-8-sig"),
        ),
        ("LOC_val_solution.csv", "ImageId,PredictionString\n" + lines("{name},{wnid} 1 2 3 4 ")),
        ("imagenet_2012_validation_synset_labels.txt", lines("{wnid}")),
    ],
)
def test_text_files_are_found_and_read(val, tmp_path, name, content):
    write(tmp_path / name, content)
    assert labels(val) == WNIDS


def test_the_devkit_packed_or_not_beside_the_tar(tmp_path):
    photos = write_tar(tmp_path / "ILSVRC2012_img_val.tar", {f"{n}.JPEG": b"" for n in NAMES[1:]})
    folder = "ILSVRC2012_devkit_t12/data"
    devkit = {f"{folder}/ILSVRC2012_validation_ground_truth.txt": IDS, f"{folder}/meta.mat": meta()}
    packed = write_tar(tmp_path / "ILSVRC2012_devkit_t12.tar.gz", devkit)
    assert labels(photos) == WNIDS[1:]
    packed.unlink()
    for name, content in devkit.items():
        write(tmp_path / name, content)
    assert labels(photos) == WNIDS[1:]


def test_class_folders_need_no_file(tmp_path):
    write(tmp_path / f"val/{WNIDS[0]}/a.JPEG", "")
    assert labels(tmp_path / "val") == WNIDS[:1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (IDS, "not a model's class indices"),
        (lines("{name} {index}").replace("970", "1000"), "count from 1"),
        (lines("{name} {index}") + f"{NAMES[0]} 3", "two labels"),
        (f"{NAMES[0]} 65", "no label for 2 photos"),
    ],
)
def test_a_label_file_that_would_mislabel_is_refused(val, tmp_path, content, message):
    with refused("mine.txt", message):
        labels(f"{val},{write(tmp_path / 'mine.txt', content)}")


def test_no_label_file(val):
    with refused("no label file", "LABEL_FILE"):
        labels(val)
