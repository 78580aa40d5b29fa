"""Copy the clothing photos into data/, with their shorter side at 64 pixels."""

import sys
from pathlib import Path

from PIL import Image, ImageOps

SIDE = 64


def main(source: Path) -> None:
    for split in ("train", "validation", "test"):
        paths = sorted((source / split).glob("*/*.jpg"))
        if not paths:
            sys.exit(f"{source / split} has no folders of photos. Name clothing-dataset-small.")
        for path in paths:
            photo = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
            copy = Path("data", path.relative_to(source))
            copy.parent.mkdir(parents=True, exist_ok=True)
            ImageOps.cover(photo, (SIDE, SIDE), Image.Resampling.LANCZOS).save(copy, quality=95)
        print(f"{split}: {len(paths):,} photos")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Usage: python prepare.py CLOTHING_FOLDER")
    main(Path(sys.argv[1]))
