"""`robustgate sheet`: every corruption and sequence of one photo, as the models see them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from robustgate.data.decoding import UnreadableImageError, decode_pillow
from robustgate.errors import RobustgateError
from robustgate.noise.canvas import STANDARD_CANVAS, Scene, scene_of
from robustgate.noise.corruptions import CORRUPTIONS, as_released, corrupt
from robustgate.noise.perturbations import PERTURBATIONS, perturb
from robustgate.spec.arrays import Pixels
from robustgate.storage.files import replacing
from robustgate.storage.ownership import require_own

Strip = tuple[str, list[Pixels]]

_TILES = 5
_CAPTION = 28
_GAP = 16
_COLUMN = _TILES * STANDARD_CANVAS + _GAP
_ROW = STANDARD_CANVAS + _CAPTION
_WIDTH = _GAP + 2 * _COLUMN
_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}


def draw_sheet(photo: Path, out: Path, seed: int) -> None:
    if out.suffix.lower() not in _FORMATS:
        raise RobustgateError(
            f"Cannot write {out}. End its name with one of {', '.join(_FORMATS)}."
        )
    if out.resolve() == photo.resolve():
        raise RobustgateError(f"The sheet would replace {photo}. Give --out another name.")
    require_own([out], _is_sheet)
    try:
        scene = scene_of(decode_pillow(photo.read_bytes()))
    except UnreadableImageError as error:
        raise RobustgateError(f"{photo} cannot be used: {error}. Give another photo.") from None

    columns = [
        list(_corruptions(scene, seed)),
        [("clean", [scene.canvas]), *_sequences(scene, seed)],
    ]
    sheet = Image.new("RGB", (_WIDTH, max(map(len, columns)) * _ROW + _GAP), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(17)
    for column, strips in enumerate(columns):
        for row, (caption, tiles) in enumerate(strips):
            left, top = _GAP + column * _COLUMN, row * _ROW
            pen.text((left, top + 6), caption, "black", font)
            sheet.paste(Image.fromarray(np.hstack(tiles)), (left, top + _CAPTION))
    with replacing(out) as partial:
        sheet.save(partial, _FORMATS[out.suffix.lower()])


def _is_sheet(path: Path) -> bool:
    """A sheet is known by its grid: its exact size, and the white gutters of its two columns."""
    try:
        with Image.open(path) as image:
            if image.width != _WIDTH or image.height % _ROW != _GAP:
                return False
            gutters = np.asarray(image.convert("L"))[:, _GAP // 2 :: _COLUMN]
    except (OSError, Image.DecompressionBombError):
        return False
    return bool(gutters.mean() > 250)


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
