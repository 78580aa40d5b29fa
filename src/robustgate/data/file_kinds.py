"""Which files are photos. A file counts as one unless its name or its content shows otherwise.

What counts but cannot be decoded is refused by name later, so no file is left out for its suffix.
"""

import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from robustgate.data.archive_formats import ARCHIVE_SUFFIXES


def _suffixes(*lines: str) -> frozenset[str]:
    return frozenset(f".{word}" for line in lines for word in line.split())


PHOTOS = _suffixes("jpg jpeg jpe jfif png webp bmp gif tif tiff ppm pgm avif heic heif jp2")
RAW = _suffixes("3fr arw cr2 cr3 crw dng erf iiq nef nrw orf pef raf raw rw2 sr2 srw x3f")
VIDEOS = _suffixes("mp4 m4v mov avi mkv webm mpg mpeg wmv")
LABEL_SUFFIXES = _suffixes("csv tsv txt")
ARCHIVES = (*ARCHIVE_SUFFIXES, ".7z", ".rar")
LFS_POINTER = b"version https://git-lfs"
HEAD_BYTES = 1024

IMAGES = PHOTOS | RAW | _suffixes("j2k jpf jpx jxl dcm dicom hif exr hdr pbm pnm psd tga")
_NOT_PHOTOS = (VIDEOS | LABEL_SUFFIXES) | _suffixes(
    "json jsonl xml xmp aae yaml yml toml ini cfg md rst log dvc md5 sha256 py pyc ipynb sh",
    "pdf doc docx odt xls xlsx ods pptx db sqlite mdb lnk ico icloud wav mp3 exe dll so",
    "npy npz mat h5 hdf5 pkl pickle parquet arrow feather tfrecord rec idx cache",
    "pt pth ckpt onnx safetensors zip tar tgz gz bz2 xz 7z rar",
)
_NOTES = re.compile("readme|licen[cs]e|copying|notes|changelog|(md5|sha256)sums", re.IGNORECASE)
# What macOS and Android keep beside a photo, or in its place once it is deleted.
_HIDDEN_COPIES = ("._", ".trashed-", ".pending-")
_AFTER_SUFFIX = re.compile(r"[?&#].*|\s+$")  # a scraper keeps the query
_BACKUP = re.compile(r"(~|\.bak|\.orig|_original)$")
_POINTER = re.compile(r"(.*/)?(?:([^/]+)\.dvc|\.([^/]+)\.icloud)")
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_PHOTO_AS_TEXT = re.compile(rb"P[1-7]\s|data:image/|" + LFS_POINTER)
_SAMPLED = 32

# The first bytes of each file, in the same order; None for one that cannot be read.
ReadHeads = Callable[[Sequence[str]], Iterable[bytes | None]]


def is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX"))


def has_suffix(path: str, suffixes: Collection[str]) -> bool:
    dot = path.rfind(".")
    return dot > 0 and path[dot:].lower() in suffixes


def is_photo(path: str) -> bool:
    """For a path that `sift` kept. For any other, whether its name leaves that possible."""
    name = posixpath.basename(path)
    if is_hidden(name):
        return has_suffix(name, IMAGES) and not name.startswith(_HIDDEN_COPIES)
    return bool(name) and not (has_suffix(name, _NOT_PHOTOS) or _NOTES.fullmatch(name))


def pointed_to(path: str) -> str | None:
    """The file or folder that a pointer of DVC's or iCloud's stands for."""
    match = path.endswith((".dvc", ".icloud")) and _POINTER.fullmatch(path)
    return f"{match[1] or ''}{match[2] or match[3]}" if match else None


def sift(paths: Iterable[str], read_heads: ReadHeads, *, sample: bool = False) -> list[str]:
    """The photos, label files, archives and pointers, in order; and folders, which end in a slash.

    Files are read only where their names do not tell. With `sample`, for files that are slow to
    reach, the rest count as photos unread if the first few mostly are.
    """
    everything, kept, doubtful = set(paths), set(), []
    stems = {path.rpartition(".")[0] for path in everything if has_suffix(path, PHOTOS)}
    for path in everything:
        folder, slash, name = path.rpartition("/")
        hidden = is_hidden(name)
        if has_suffix(name, PHOTOS) and not hidden:
            kept.add(path)
        elif not is_photo(path):
            is_needed = has_suffix(name, LABEL_SUFFIXES) or name.lower().endswith(ARCHIVES)
            kept.add(path if (is_needed and not hidden) or pointed_to(path) else folder + slash)
        elif _is_copy(path, everything, stems):
            kept.add(f"{path}/")
        elif has_suffix(_AFTER_SUFFIX.sub("", name), IMAGES) and not hidden:
            kept.add(path)
        else:
            doubtful.append(path)
    # A folder's link, checked out on Windows or served without its slash, reads as a text file.
    texts = _texts(sorted(doubtful), read_heads, sample)
    return sorted(kept.union(f"{path}/" if path in texts else path for path in doubtful) - {""})


def read_head(path: Path) -> bytes | None:
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            return file.read(HEAD_BYTES)
    except OSError:
        return None


def _is_copy(path: str, everything: Collection[str], stems: Collection[str]) -> bool:
    """A camera's raw file beside its JPEG, or an editor's backup beside the original."""
    if has_suffix(path, RAW):
        return path.rpartition(".")[0] in stems
    original = _BACKUP.sub("", path)
    return original != path and original in everything


def _texts(paths: Sequence[str], read_heads: ReadHeads, sample: bool) -> set[str]:
    def among(some: Sequence[str]) -> set[str]:
        heads = zip(some, read_heads(some) if some else (), strict=True)
        return {path for path, head in heads if head is not None and _is_text(head)}

    first = among(paths[:_SAMPLED])
    return first if sample and 2 * len(first) < _SAMPLED else first | among(paths[_SAMPLED:])


def _is_text(head: bytes) -> bool:
    is_utf16 = head.startswith((b"\xff\xfe", b"\xfe\xff"))
    return is_utf16 or not (_BINARY.search(head) or _PHOTO_AS_TEXT.match(head))
