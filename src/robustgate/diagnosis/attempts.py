"""The repairs that are worth trying, and the choice among them on the search photos."""

import logging
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from robustgate.diagnosis.diagnose import Diagnosis
from robustgate.diagnosis.experiment import Build, OutOfBudgetError
from robustgate.diagnosis.explanation import Attempt
from robustgate.diagnosis.graphs import Graph
from robustgate.diagnosis.hybrids import Hybrids, Swaps, has_their_input
from robustgate.diagnosis.quantisation import METHODS, has_ranges, recalibrated
from robustgate.diagnosis.shares import is_real
from robustgate.errors import counted, gist, listing
from robustgate.evaluation.cells import Cell
from robustgate.models.onnx_operators import read_operators
from robustgate.spec.conditions import CLEAN

logger = logging.getLogger(__name__)

_CALIBRATION_CELLS = 16  # and as many clean photos
# How much less of the loss a calibrated file may recover and still be chosen. It is more where
# keeping layers in float makes the file much larger.
_AS_GOOD, _FOR_GROWTH = 0.05, 0.2


class Choice(NamedTuple):
    swaps: Swaps
    graph: Graph | None  # a network that takes the place of the swapped layers
    change: str


def to_repair(diagnosis: Diagnosis) -> Swaps:
    """The parts that were named, and quantisation even if its loss is spread."""
    groups = (own for own in diagnosis.groups if not own.is_spread or own.cause == "quantisation")
    return frozenset(difference for group in groups for difference in group.differences)


def choose_repair(diagnosis: Diagnosis) -> tuple[Choice, list[Attempt]]:
    """Swapping what the search found, unless calibrating again does as well."""
    swaps = to_repair(diagnosis)
    chosen, attempts = Choice(swaps, None, _describe(diagnosis.hybrids, swaps)), []
    try:
        attempts.append(first := _attempt(diagnosis, chosen))
        least = min(first.recovered, 1) - _AS_GOOD - min(max(first.size - 1, 0) / 2, _FOR_GROWTH)
        for choice in _recalibrations(diagnosis, swaps):
            attempts.append(_attempt(diagnosis, choice))
            if attempts[-1].recovered > least:  # new ranges may break what both models get right
                attempts[-1] = _attempt(diagnosis, choice, everywhere=True)
            if attempts[-1].recovered > least and _keeps_clean(diagnosis, choice):
                chosen, least = choice, attempts[-1].recovered
    except OutOfBudgetError:
        diagnosis.notes.append("The budget ran out before every kind of repair had been tried.")
    return chosen, attempts


def _recalibrations(diagnosis: Diagnosis, swaps: Swaps) -> Iterator[Choice]:
    hybrids, cells = diagnosis.hybrids, diagnosis.focus.search.cells
    rest = frozenset(own for own in swaps if own.cause != "quantisation")
    if rest == swaps or has_their_input(swaps) or not has_ranges(hybrids.alignments[0]):
        return
    quantised = [own for own in hybrids.differences if own.cause == "quantisation" and own.layer]
    floats = hybrids.graph([*rest, *quantised])
    noisy = cells[:: max(len(cells) // _CALIBRATION_CELLS, 1)][:_CALIBRATION_CELLS]
    shown = replace(hybrids.candidate, info=hybrids.info(rest))
    both = [*noisy, *(Cell(cell.image, CLEAN) for cell in noisy)]
    images = diagnosis.experiment.inputs(both, shown, runs=len(METHODS))
    for method, name in METHODS.items():
        logger.info("Calibrating again by %s", name)
        try:
            graph = recalibrated(hybrids.alignments[0], floats, images, method)
        except Exception as error:  # the quantiser raises all kinds, and the other repair stands
            diagnosis.notes.append(f"Calibrating again by {name} failed: {gist(error)}.")
            continue
        source = "its twin" if hybrids.candidate.info.twin else "the baseline"
        change = f"is calibrated again by {name}, from the float weights of {source}"
        yield Choice(rest, graph, change + f", and {_describe(hybrids, rest)}" * bool(rest))


def _model(hybrids: Hybrids, choice: Choice) -> tuple[Hashable, Build]:
    """With the key by which the search may know it already."""
    return choice.graph or choice.swaps, partial(hybrids.build, choice.swaps, network=choice.graph)


def _attempt(diagnosis: Diagnosis, choice: Choice, *, everywhere: bool = False) -> Attempt:
    hybrids, losses = diagnosis.hybrids, diagnosis.losses(diagnosis.focus.search)
    gains = diagnosis.search_gains(*_model(hybrids, choice), everywhere=everywhere)
    return Attempt(
        change=choice.change,
        recovered=gains.mean() / losses.mean(),
        size=hybrids.graph(choice.swaps, choice.graph).bytes / hybrids.own.bytes,
    )


def _keeps_clean(diagnosis: Diagnosis, choice: Choice) -> bool:
    """Ranges that suit the noise may clip on clean photos."""
    if not (cells := diagnosis.focus.when_clean(diagnosis.focus.search)):
        return True
    key, build = _model(diagnosis.hybrids, choice)
    scores = diagnosis.experiment.scores({key: build}, cells)[key]
    return not is_real(-diagnosis.gains(scores, cells))


def _describe(hybrids: Hybrids, swaps: Swaps) -> str:
    """What a model with these swaps does, to follow its name in a sentence."""
    ordered = [own for own in hybrids.differences if own in swaps]
    nodes = [own for own in ordered if own.cause == "quantisation"]
    norms = [own.name for own in ordered if own.is_statistics]
    taken = [own.name for own in ordered if own not in nodes and not own.is_statistics]
    taken += [f"the statistics of {counted(len(norms), 'batch norm')}"] * bool(norms)
    changes = [f"takes {listing(taken, 6)} from the baseline"] * bool(taken)
    if nodes:
        total = sum(own.cause == "quantisation" for own in hybrids.differences)
        if read_operators(hybrids.baseline.onnx).is_quantised:
            changes.append(f"quantises {counted(len(nodes), 'layer')} as the baseline does")
        else:
            changes.append(f"keeps {len(nodes):,} of {counted(total, 'quantised layer')} in float")
    return " and ".join(changes)
