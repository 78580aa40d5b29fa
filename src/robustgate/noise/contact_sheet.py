"""`robustgate sheet`: every corruption and sequence of one photo, as the models see them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from robustgate.data.decoding import UnreadableImageError, decode_pillow
from robustgate.errors import RobustgateError
from robustgate.noise.canvas import Scene, scene_of
from robustgate.noise.corruptions import CORRUPTIONS, as_released, corrupt
from robustgate.noise.perturbations import PERTURBATIONS, perturb
from robustgate.spec.arrays import Pixels
from robustgate.storage.files import replacing

Strip = tuple[str, list[Pixels]]

_TILES = 5
_CAPTION = 28
_GAP = 16
_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}


def draw_sheet(photo: Path, out: Path, seed: int) -> None:
    if out.suffix.lower() not in _FORMATS:
        raise RobustgateError(
            f"Cannot write {out}. End its name with one of {', '.join(_FORMATS)}."
        )
    if out.resolve() == photo.resolve():
        raise RobustgateError(f"The sheet would replace {photo}. Give --out another name.")
    try:
        scene = scene_of(decode_pillow(photo.read_bytes()))
    except UnreadableImageError as error:
        raise RobustgateError(f"{photo} cannot be used: {error}. Give another photo.") from None

    columns = [
        list(_corruptions(scene, seed)),
        [("clean", [scene.canvas]), *_sequences(scene, seed)],
    ]
    width, height = _TILES * scene.side + _GAP, scene.side + _CAPTION
    size = (_GAP + len(columns) * width, max(map(len, columns)) * height + _GAP)
    sheet = Image.new("RGB", size, "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(17)
    for column, strips in enumerate(columns):
        for row, (caption, tiles) in enumerate(strips):
            left, top = _GAP + column * width, row * height
            pen.text((left, top + 6), caption, "black", font)
            sheet.paste(Image.fromarray(np.hstack(tiles)), (left, top + _CAPTION))
    with replacing(out) as partial:
        sheet.save(partial, _FORMATS[out.suffix.lower()])


def _corruptions(scene: Scene, seed: int) -> Iterator[Strip]:
    for name in CORRUPTIONS:
        tiles = [corrupt(scene.canvas, name, severity, seed=seed) for severity in range(1, 6)]
        yield f"corruption/{name}, severities 1 to 5", [as_released(tile) for tile in tiles]


def _sequences(scene: Scene, seed: int) -> Iterator[Strip]:
    for name in PERTURBATIONS:
        frames = perturb(scene, name, seed)
        shown = np.linspace(0, len(frames) - 1, _TILES).round().astype(int).tolist()
        yield (
            f"perturbation/{name}, frames {', '.join(map(str, shown))}",
            [frames[i] for i in shown],
        )
