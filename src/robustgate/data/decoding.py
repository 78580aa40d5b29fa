"""The three decoders, under one rule for orientation and colour.

The rule: turn the photo upright by its EXIF tag, scale 16 bits to 8, put transparent pixels on a
background, and ignore colour profiles. Without it, system noise would measure each library's
defaults, not its decoder.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np
import pi_heif
from PIL import ExifTags, Image, UnidentifiedImageError

from robustgate.errors import RobustgateError, gist
from robustgate.spec.arrays import WHITE, Background, Pixels

pi_heif.register_heif_opener()

MAX_PIXELS = 150_000_000
MAX_ASPECT_RATIO = 100  # resizing the short side of a thinner strip takes gigabytes
_BYTES_PER_PIXEL = 10  # Pillow's four, and two copies of three on the way to NumPy

# Pillow's name for each format that we read, and FFmpeg's name for its demuxer.
_FORMATS = {
    "JPEG": "jpeg_pipe",
    "PNG": "png_pipe",
    "WEBP": "webp_pipe",
    "BMP": "bmp_pipe",
    "GIF": "gif_pipe",
    "TIFF": "tiff_pipe",
    "PPM": "image2pipe",
    "AVIF": "avif",
    "JPEG2000": "j2k_pipe",
    "HEIF": None,  # a phone cuts its photos into tiles, of which FFmpeg would give the first
}

# EXIF orientation: whether to transpose, and which axes to flip after that.
_ORIENTATIONS: dict[int, tuple[bool, tuple[int, ...]]] = {
    2: (False, (1,)),
    3: (False, (0, 1)),
    4: (False, (0,)),
    5: (True, ()),
    6: (True, (1,)),
    7: (True, (0, 1)),
    8: (True, (0,)),
}


class UnreadableImageError(RobustgateError):
    """The message says what is wrong; the caller knows which file it was."""


class Verified(NamedTuple):
    preview: Image.Image
    is_transparent: bool


def verify(path: Path) -> Verified:
    """Decode as cheaply as still proves the file whole: a large JPEG at an eighth of its size."""
    if path.stat().st_size == 0:
        raise UnreadableImageError("the file is empty")
    with path.open("rb") as file:
        image = _open(file)
        image.draft(None, (64, 64))
        _load(image)
        return Verified(Image.fromarray(_rgb(image, WHITE)), _opacity(image) is not None)


def bytes_to_decode(path: Path) -> int:
    """About the most that decoding it takes, from its header. Any fault is left for the decoder."""
    with suppress(UnreadableImageError, OSError), path.open("rb") as file:
        return _BYTES_PER_PIXEL * math.prod(_open(file).size)
    return 0


def has_one_decoder(content: bytes) -> bool:
    """A HEIC file has: OpenCV cannot read it, and FFmpeg only in part."""
    return _open(BytesIO(content)).format == "HEIF"


def may_be_transparent(content: bytes) -> bool:
    """From its header."""
    return _open(BytesIO(content)).has_transparency_data


def decode_pillow(content: bytes, background: Background = WHITE) -> Pixels:
    image = _open(BytesIO(content))
    _load(image)
    return _rgb(image, background)


def _rgb(image: Image.Image, background: Background) -> Pixels:
    if image.mode.startswith("I"):  # convert() would clip 16 bits to white
        grey = (np.asarray(image) >> 8).astype(np.uint8)
        pixels = np.dstack([grey] * 3)
    elif image.has_transparency_data:
        pixels = np.asarray(image.convert("RGBA"))[..., :3]
    else:
        pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    # Loading a TIFF turns it upright and removes the tag, so the tag is read afterwards.
    return _on_background(_upright(pixels, image), image, background)


def _opacity(image: Image.Image) -> Pixels | None:
    """The upright alpha channel, unless every pixel is opaque."""
    if not image.has_transparency_data:
        return None
    _load(image)
    alpha = np.asarray(image.convert("RGBA").getchannel("A"))
    return _upright(alpha, image) if alpha.min() < 255 else None


def _on_background(pixels: Pixels, image: Image.Image, background: Background) -> Pixels:
    opacity = _opacity(image) if background else None
    if opacity is None:
        return pixels
    flat = Image.new("RGB", pixels.shape[1::-1], background)
    flat.paste(Image.fromarray(pixels), mask=Image.fromarray(opacity))
    return np.asarray(flat)


def decode_opencv(content: bytes, background: Background = WHITE) -> Pixels:
    header = _open(BytesIO(content))
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
    try:
        pixels = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    except cv2.error as error:
        raise UnreadableImageError(gist(error)) from None
    if pixels is None:
        raise UnreadableImageError("OpenCV cannot decode it")
    decoded = np.asarray(pixels, np.uint8)
    # OpenCV turns a TIFF upright whatever the flags say.
    upright = decoded if header.format == "TIFF" else _upright(decoded, header)
    return _on_background(upright, header, background)


def decode_ffmpeg(content: bytes, background: Background = WHITE) -> Pixels:
    import av

    header = _open(BytesIO(content))
    demuxer = _FORMATS["JPEG" if header.format == "MPO" else str(header.format)]
    if demuxer is None:
        raise UnreadableImageError("FFmpeg cannot decode it")
    try:
        with av.open(BytesIO(content), "r", format=demuxer) as container:
            frame = next(container.decode(video=0))
            pixels = frame.to_ndarray(format="rgb24")
    except (av.FFmpegError, StopIteration, IndexError) as error:
        raise UnreadableImageError(gist(error)) from None
    return _on_background(_upright(np.asarray(pixels, np.uint8), header), header, background)


def decode_video(content: bytes) -> list[Pixels]:
    """The frames of one sequence of the released ImageNet-P."""
    import av

    frames = []
    try:
        with av.open(BytesIO(content), "r", format="mp4") as container:
            promised = container.streams.video[0].frames
            for frame in container.decode(video=0):
                frames.append(np.asarray(frame.to_ndarray(format="rgb24"), np.uint8))
                if len(frames) * frame.width * frame.height > MAX_PIXELS:
                    raise UnreadableImageError(f"its frames have more than {MAX_PIXELS:,} pixels")
    except (av.FFmpegError, IndexError) as error:
        raise UnreadableImageError(f"it is not a whole MP4 video ({gist(error)})") from None
    if len(frames) < max(promised, 2):
        raise UnreadableImageError(f"it ends after {len(frames)} of its frames")
    return frames


DECODERS: dict[str, Callable[[bytes, Background], Pixels]] = {
    "pillow": decode_pillow,
    "opencv": decode_opencv,
    "ffmpeg": decode_ffmpeg,
}


def _open(file: BinaryIO) -> Image.Image:
    """Read the header only, and refuse what is past the limits."""
    too_large = UnreadableImageError(f"it has more than {MAX_PIXELS:,} pixels; scale it down")
    try:
        image = Image.open(file, formats=list(_FORMATS))
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise UnreadableImageError(f"it is none of {', '.join(_FORMATS)}") from None
    except (OSError, ValueError) as error:
        raise UnreadableImageError(gist(error)) from None
    if image.width * image.height > MAX_PIXELS:
        raise too_large
    if max(image.size) > MAX_ASPECT_RATIO * min(image.size):
        raise UnreadableImageError(f"one side is over {MAX_ASPECT_RATIO} times the other; crop it")
    if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):
        raise UnreadableImageError("its pixels have no fixed range; save it with 8 or 16 bits")
    return image


def _load(image: Image.Image) -> None:
    try:
        image.load()
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        raise UnreadableImageError(gist(error)) from None


def as_stored(upright: Pixels, content: bytes) -> Pixels:
    """A decoded photo turned back, as Pillow gives it to a caller who ignores the EXIF tag."""
    header = _open(BytesIO(content))
    if header.format == "TIFF":  # which Pillow turns by itself
        return upright
    transpose, flips = _orientation(header)
    flipped = np.flip(upright, flips)
    return np.ascontiguousarray(flipped.swapaxes(0, 1) if transpose else flipped)


def _upright(pixels: Pixels, header: Image.Image) -> Pixels:
    transpose, flips = _orientation(header)
    return np.ascontiguousarray(np.flip(pixels.swapaxes(0, 1) if transpose else pixels, flips))


def _orientation(header: Image.Image) -> tuple[bool, tuple[int, ...]]:
    return _ORIENTATIONS.get(header.getexif().get(ExifTags.Base.Orientation, 1), (False, ()))
