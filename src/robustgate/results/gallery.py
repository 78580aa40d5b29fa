"""What the HTML report needs to show photos. `evaluation.gallery` makes it from the files."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass

from robustgate.results.flips import Flip


@dataclass(frozen=True)
class Picture:
    flip: Flip
    jpeg: bytes  # the candidate's input

    @property
    def url(self) -> str:
        return f"data:image/jpeg;base64,{b64encode(self.jpeg).decode()}"


@dataclass(frozen=True)
class Panel:
    """One family's negative flips."""

    family: str
    flips: int
    answers: int
    pictures: tuple[Picture, ...] = ()
    missing: str | None = None  # why photos that flipped are not shown


Gallery = Sequence[Panel]
