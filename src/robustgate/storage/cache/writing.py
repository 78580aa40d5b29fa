"""Writing to the cache, and knowing later that a file is still what was written."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from errno import EACCES, EDQUOT, EFBIG, ENOSPC, EROFS
from os import strerror
from pathlib import Path

from robustgate.errors import RobustgateError
from robustgate.storage.files import digest, replacing, sha256_of, write_text

logger = logging.getLogger(__name__)

_FOLDER_RECEIPT = "receipt.sha256"


@contextmanager
def writing_to(home: Path) -> Iterator[None]:
    """A job stops at the first write that fails: work done after it could not be kept either."""
    try:
        yield
    except OSError as error:
        elsewhere = error.filename and not Path(error.filename).is_relative_to(home.absolute())
        forbidden = error.errno in (EROFS, EACCES) and not elsewhere
        if not forbidden and error.errno not in (ENOSPC, EDQUOT, EFBIG):
            raise
        raise RobustgateError(
            f"Could not write to the cache at {home} ({strerror(error.errno or 0)}). Free some "
            "space, as with robustgate cache prune --to SIZE, or move it with ROBUSTGATE_CACHE. "
            "The same command will resume from what the cache holds."
        ) from None


@contextmanager
def with_receipt(path: Path) -> Iterator[Path]:
    """As `replacing`, for a file whose hash nothing else knows. It is noted beside the file."""
    with replacing(path) as partial:
        yield partial
        write_text(_receipt(path), sha256_of(partial))


def sign_folder(folder: Path) -> None:
    """Its receipt is inside it, so the two are moved and pruned together."""
    write_text(folder / _FOLDER_RECEIPT, _folder_sha256(folder))


def is_intact(path: Path) -> bool:
    """Whether it is there, and as `with_receipt` or `sign_folder` left it."""
    try:
        if path.is_dir():
            intact = (path / _FOLDER_RECEIPT).read_bytes() == _folder_sha256(path).encode()
        else:
            intact = _receipt(path).read_bytes() == sha256_of(path).encode()
    except (FileNotFoundError, NotADirectoryError):
        return False
    if not intact:
        logger.warning("The cache entry %s is damaged. Fetching it again.", path)
    return intact


def _folder_sha256(folder: Path) -> str:
    """Without the bytecode that importing a model's code leaves."""
    files = (p for p in folder.rglob("*") if p.is_file() and p.parent.name != "__pycache__")
    hashes = {file.relative_to(folder).as_posix(): sha256_of(file) for file in files}
    return digest(hashes | {_FOLDER_RECEIPT: ""})


def _receipt(path: Path) -> Path:
    return path.with_name(f"{path.name}.sha256")
