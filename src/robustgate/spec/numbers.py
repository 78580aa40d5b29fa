"""Numbers as people write them: `0.02`, `2%`, `8/255`, `1e-3`."""

import math
import reprlib
from typing import Annotated

from pydantic import BeforeValidator


def parse_number(value: object) -> float:
    number = math.nan
    if isinstance(value, int | float | str) and not isinstance(value, bool):
        text = str(value).strip()
        try:
            if text.endswith("%"):
                # Moving the exponent keeps 7% and 0.07 the same float; dividing would not.
                number = float(f"{text[:-1].strip()}e-2")
            else:
                above, slash, below = text.partition("/")
                number = float(above) / float(below) if slash else float(above)
        except (ValueError, ZeroDivisionError):
            pass
    if not math.isfinite(number):
        raise ValueError(
            f"is {reprlib.repr(value)}, which is not a number. Write it like 0.02, 2% or 8/255."
        )
    if number < 0:
        raise ValueError(f"is {value}, but it cannot be negative. Leave out the sign.")
    return number


def parse_rate(value: object) -> float:
    number = parse_number(value)
    if number > 100 or (number > 1 and "%" in str(value)):
        raise ValueError(f"is {value}, but a rate is at most 1, or 100%.")
    if number > 1:
        raise ValueError(
            f"is {number:g}, but rates are fractions. Write {number / 100:g} or {number:g}%."
        )
    return number


def parse_margin(value: object) -> float:
    """Nobody allows a loss of 60 points, so a bare 0.6 is 0.6 points written the wrong way."""
    margin = parse_rate(value)
    if margin >= 0.5 and "%" not in str(value):
        raise ValueError(
            f"is {value}, but rates are fractions, so that allows {100 * margin:g} points. Write "
            f"{margin / 100:g} or {margin:g}%. If so much is meant, write {100 * margin:g}%."
        )
    return margin


def _linf_budget(value: object) -> float:
    number = parse_number(value)
    # From 0.5 up, any image can be turned plain grey, so the user meant grey levels.
    if number >= 0.5:
        remedy = f"Write {number:g}/255." if "/" not in str(value) else "Keep it under 0.5."
        raise ValueError(f"is {value}, but pixels run from 0 to 1. {remedy}")
    return number


def _whole(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"is {str(value).lower()}, but it should be a whole number.")
    return value


Number = Annotated[float, BeforeValidator(parse_number)]
Rate = Annotated[float, BeforeValidator(parse_rate)]
LinfBudget = Annotated[float, BeforeValidator(_linf_budget)]
Whole = Annotated[int, BeforeValidator(_whole)]
