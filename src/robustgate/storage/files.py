"""Hashing, atomic writes, and where things are on this machine."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from robustgate.errors import RobustgateError


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(*values: object) -> str:
    """A SHA-256 of JSON-like values that is the same on every machine."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which replaces `path` in one step if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="\n")


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def cache_home() -> Path:
    if chosen := os.environ.get("ROBUSTGATE_CACHE"):
        return Path(chosen).expanduser()
    return default_cache_home()


def default_cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "robustgate"


def package_folder(package: str) -> Path:
    """Where a package is installed, without importing it (which would often import torch)."""
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise RobustgateError(f"The package {package} is missing. Install robustgate again.")
    return Path(spec.origin).parent
