"""Write Fashion-MNIST as class folders: data/train and data/test.

The images are Zalando Research's (Xiao, Rasul and Vollgraf, 2017), under the MIT licence.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
from PIL import Image

CLASSES = "top trouser pullover dress coat sandal shirt sneaker bag boot".split()  # noqa: SIM905
DEBIAN = Path("/usr/share/datasets/fashion-mnist")
DATA = Path(__file__).with_name("data")


def download() -> Path:
    from torchvision.datasets import FashionMNIST

    return Path(FashionMNIST(DATA / "download", download=True).raw_folder)


def read(path: Path, header: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", nargs="?", type=Path, help="of the four .gz files; else Debian's, or a download"
    )
    source = parser.parse_args().folder or (DEBIAN if DEBIAN.is_dir() else download())
    for split, prefix in (("train", "train"), ("test", "t10k")):
        images = read(source / f"{prefix}-images-idx3-ubyte.gz", header=16).reshape(-1, 28, 28)
        labels = read(source / f"{prefix}-labels-idx1-ubyte.gz", header=8)
        for number, (image, label) in enumerate(zip(images, labels, strict=True)):
            (folder := DATA / split / CLASSES[label]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(folder / f"{number}.png")
        print(f"Wrote {len(images):,} images from {source} to {DATA / split}")


if __name__ == "__main__":
    main()
