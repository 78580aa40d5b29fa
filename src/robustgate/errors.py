"""The one error that users see, and helpers for wording it."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from robustgate.safe_text import safe_message

# How torch, ONNX Runtime, cuBLAS, cuDNN and C++ word it.
_OUT_OF_MEMORY = re.compile(
    "out of memory|(to|can't) allocate|smaller than requested bytes|ALLOC(ATION)?_FAILED|bad_alloc"
)
_NOT_IN_THE_LIGHT_INSTALL = {
    *("torch", "torchvision", "onnxscript", "onnx_ir", "safetensors", "huggingface_hub"),
    *("eagerpy", "pyautoattack", "mlflow", "sqlalchemy", "requests", "pandas", "dvc", "dvc_data"),
    "aiohttp",
}


class RobustgateError(Exception):
    """Something the user can fix. The message names the cause and the remedy."""

    def __str__(self) -> str:
        return safe_message(super().__str__())


def nearest(name: str, known: Iterable[str]) -> str | None:
    by_folded = {choice.casefold(): choice for choice in known}
    return next((by_folded[match] for match in get_close_matches(name.casefold(), by_folded)), None)


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else the choices."""
    choices = list(dict.fromkeys(known))
    if match := nearest(name, choices):
        return f"Did you mean '{match}'?"
    return f"Choose from {listing(choices, limit=12)}."


def listing(items: Sequence[str], limit: int = 5) -> str:
    """The first few items, and a count of the rest."""
    shown = ", ".join(items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


def gist(error: BaseException) -> str:
    """The first line of another library's error, for quoting in one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".:") if lines else type(error).__name__


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


def what_to_install(error: BaseException) -> str | None:
    """If it comes of a package that the light install leaves out."""
    package = (error.name or "").partition(".")[0] if isinstance(error, ImportError) else ""
    if not isinstance(error, ModuleNotFoundError) or package not in _NOT_IN_THE_LIGHT_INSTALL:
        return None
    return (
        f"This needs {package}, which is not installed. The light install judges ONNX files under "
        "natural and system noise. For the rest, install robustgate in a new environment, without "
        "--no-deps."
    )


def counted(number: int, noun: str) -> str:
    """`1 photo`, `1,000 photos`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
