import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from robustgate.data.decoding import DECODERS, bytes_to_decode, decode_pillow, verify
from tests.support import encode, refused, tinted, write

UPRIGHT = tinted(np.random.default_rng(0), 0, (48, 64))
GREY = UPRIGHT[..., 1]

every_decoder = pytest.mark.parametrize("decode", DECODERS.values(), ids=DECODERS)


def error(pixels, expected):
    assert (pixels.dtype, pixels.shape) == (np.uint8, expected.shape)
    return np.abs(pixels.astype(int) - expected).mean()


@every_decoder
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_decoder_turns_a_photo_upright(decode, image_format, orientation):
    stored = Image.fromarray(UPRIGHT)
    stored.getexif()[ExifTags.Base.Orientation] = orientation
    expected = np.asarray(ImageOps.exif_transpose(stored))
    options = {} if image_format == "TIFF" else {"quality": 95}
    content = encode(stored, image_format, exif=stored.getexif(), **options)
    assert error(decode(content), expected) < 2.5


@every_decoder
@pytest.mark.parametrize(
    ("mode", "image_format", "options", "tolerance"),
    [
        ("CMYK", "JPEG", {"quality": 95}, 2),
        ("RGB", "JPEG", {"quality": 95, "progressive": True}, 2),
        (
            "RGB",
            "MPO",
            {"quality": 95, "save_all": True, "append_images": [Image.new("RGB", (8, 8))]},
            2,
        ),
        ("RGBA", "PNG", {}, 0),
        ("RGB", "BMP", {}, 0),
        ("RGB", "PPM", {}, 0),
        ("P", "PNG", {}, 0),
        ("P", "GIF", {}, 0),
    ],
)
def test_every_decoder_gives_rgb(decode, mode, image_format, options, tolerance):
    image = Image.fromarray(UPRIGHT).convert(mode)
    expected = np.asarray(image.convert("RGB"))
    assert error(decode(encode(image, image_format, **options)), expected) <= tolerance


@every_decoder
@pytest.mark.parametrize("grey", [GREY, GREY.astype(np.uint16) * 257], ids=["8-bit", "16-bit"])
def test_grey_fills_three_channels(decode, grey):
    assert error(decode(encode(grey)), np.dstack([GREY] * 3)) < 1


@every_decoder
@pytest.mark.parametrize(
    ("name", "tolerance"),
    [
        *((name, 0) for name in ("really-a-png.JPEG", "opaque-alpha.png")),
        *((name, 1) for name in ("grey-16-bit.png", "grey.jpg")),
        *(
            (name, 3.5)
            for name in ("phone-rotated.jpg", "cmyk.jpg", "progressive.jpg", "photo.webp")
        ),
        ("palette.png", 5),
    ],
)
def test_a_real_photo_in_awkward_forms(test_data, decode, name, tolerance):
    folder = test_data / "inputs/images"
    with Image.open(folder / ("grey.png" if "grey" in name else "upright.png")) as plain:
        expected = np.asarray(plain.convert("RGB"))
    verify(folder / name)
    assert error(decode((folder / name).read_bytes()), expected) <= tolerance


def claiming(width, height):
    """A PNG whose header claims a size that its pixels do not have."""
    content = encode(UPRIGHT)
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"<html>404</html>", "none of JPEG"),
        (encode(UPRIGHT, "JPEG")[:-60], "truncated"),
        (encode(UPRIGHT)[:-200], "truncated"),
        (claiming(13_000, 13_000), "more than 150,000,000 pixels"),
        (claiming(60_000, 60_000), "more than 150,000,000 pixels"),
        (claiming(1, 5000), "over 100 times"),
        (encode(GREY.astype(np.float32), "TIFF"), "no fixed range"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused(tmp_path, content, message):
    with refused(message):
        verify(write(tmp_path / "photo.jpg", content))


def test_the_decoders_are_really_different(sample_photos):
    content = encode(sample_photos[0], "JPEG")
    assert 0 < error(DECODERS["ffmpeg"](content), decode_pillow(content)) < 3


def test_the_memory_for_a_photo_is_told_from_its_header(tmp_path):
    assert bytes_to_decode(write(tmp_path / "a.png", claiming(8000, 6000))) == 480_000_000
    assert bytes_to_decode(write(tmp_path / "b.png", "no photo")) == 0


@every_decoder
@pytest.mark.parametrize(("mode", "image_format"), [("RGBA", "PNG"), ("LA", "PNG"), ("P", "GIF")])
def test_transparent_pixels_show_the_background(decode, mode, image_format):
    drawing = np.zeros((16, 24, 4), np.uint8)
    drawing[4:8, 2:20, 3] = 255
    image = Image.fromarray(drawing)
    content = encode(image if mode == "P" else image.convert(mode), image_format)
    is_drawn = drawing[..., 3:] > 0
    assert np.array_equal(decode(content), np.where(is_drawn, 0, [255] * 3))
    assert np.array_equal(decode(content, (9, 99, 199)), np.where(is_drawn, 0, [9, 99, 199]))


def test_half_transparent_pixels_are_blended_unless_there_is_no_background():
    content = encode(np.full((8, 8, 4), (200, 100, 0, 51), np.uint8))
    assert decode_pillow(content)[0, 0].tolist() == [244, 224, 204]
    assert decode_pillow(content, ())[0, 0].tolist() == [200, 100, 0]


@every_decoder
def test_jpeg_2000_is_read(decode):
    assert error(decode(encode(UPRIGHT, "JPEG2000")), UPRIGHT) < 1


def test_a_phones_heic_is_read_upright(repository, tmp_path):
    """The fixture is stored on its side, and shows red above blue."""
    pixels = decode_pillow(content := (repository / "tests/fixtures/turned.heic").read_bytes())
    assert pixels.shape == (96, 64, 3)
    assert (pixels[10, 32].argmax(), pixels[-10, 32].argmax()) == (0, 2)
    with refused():
        verify(write(tmp_path / "cut.heic", content[:-40]))
