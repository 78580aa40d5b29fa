"""The repairs that are worth trying, and the choice among them on the search photos."""

import logging
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from robustgate.diagnosis import quantisation
from robustgate.diagnosis.diagnose import Diagnosis
from robustgate.diagnosis.experiment import OutOfBudgetError
from robustgate.diagnosis.explanation import Attempt
from robustgate.diagnosis.graphs import Graph
from robustgate.diagnosis.hybrids import Hybrids, Swaps, has_their_input
from robustgate.diagnosis.shares import bounds
from robustgate.errors import counted, gist, listing
from robustgate.evaluation.cells import Cell
from robustgate.models.onnx_operators import read_operators
from robustgate.spec.conditions import CLEAN

logger = logging.getLogger(__name__)

_CALIBRATION_CELLS = 16  # and as many clean photos
_AS_GOOD = 0.05  # of the loss: a file that recovers this much less is still chosen if it is smaller


class Choice(NamedTuple):
    swaps: Swaps
    graph: Graph | None  # a network that takes the place of the swapped layers
    change: str


def choose_repair(diagnosis: Diagnosis) -> tuple[Choice, list[Attempt]]:
    """Swapping the parts that were found, unless calibrating again does as well."""
    swaps = diagnosis.finding.named
    chosen, attempts = Choice(swaps, None, _describe(diagnosis.hybrids, swaps)), []
    try:
        attempts.append(_attempt(diagnosis, chosen))
        least = min(attempts[0].recovered, 1) - _AS_GOOD
        for choice in _recalibrations(diagnosis):
            attempts.append(_attempt(diagnosis, choice))
            if attempts[-1].recovered >= least and _keeps_clean(diagnosis, choice):
                chosen, least = choice, attempts[-1].recovered
    except OutOfBudgetError:
        diagnosis.notes.append("The budget ran out before every kind of repair had been tried.")
    return chosen, attempts


def _recalibrations(diagnosis: Diagnosis) -> Iterator[Choice]:
    hybrids, swaps = diagnosis.hybrids, diagnosis.finding.named
    if not any(own.cause == "quantisation" for own in swaps) or has_their_input(swaps):
        return
    alignment = hybrids.alignments[0]
    if not quantisation.has_ranges(alignment):
        return
    rest = frozenset(own for own in swaps if own.cause != "quantisation")
    in_float = hybrids.network(
        {*rest, *(d for d in hybrids.differences if d.cause == "quantisation")}
    )
    preprocess, step = (
        hybrids.info(rest).preprocess,
        max(len(diagnosis.search) // _CALIBRATION_CELLS, 1),
    )
    noisy = diagnosis.search.cells[::step][:_CALIBRATION_CELLS]
    cells = [*noisy, *(Cell(cell.image, CLEAN) for cell in noisy)]
    images = diagnosis.experiment.inputs(cells, preprocess, runs=len(quantisation.METHODS))
    in_float = in_float.renormalised(hybrids.candidate.info.preprocess, preprocess)
    for method, name in quantisation.METHODS.items():
        logger.info("Calibrating again by %s", name)
        try:
            graph = quantisation.recalibrated(alignment, in_float, images, method)
        except Exception as error:  # the quantiser raises all kinds, and the other repair stands
            diagnosis.notes.append(f"Calibrating again by {name} failed: {gist(error)}.")
            continue
        change = (
            f"is calibrated again by {name}, on {len(noisy)} noisy and {len(noisy)} clean photos"
        )
        others = f", and {_describe(hybrids, rest)}" if rest else ""
        yield Choice(rest, graph, change + others)


def _attempt(diagnosis: Diagnosis, choice: Choice) -> Attempt:
    hybrids, cells, (swaps, graph, change) = diagnosis.hybrids, diagnosis.search, choice
    build = partial(hybrids.build, swaps, network=graph)
    (scores,) = diagnosis.experiment.scores({graph or swaps: build}, cells).values()
    gain = cells.by_observation(scores - diagnosis.experiment.pair(cells)[1]).mean()
    size = hybrids.graph(swaps, graph).bytes / hybrids.own.bytes
    return Attempt(change=change, recovered=gain / diagnosis.losses(cells).mean(), size=size)


def _keeps_clean(diagnosis: Diagnosis, choice: Choice) -> bool:
    """Ranges that suit the noise may clip on clean photos."""
    experiment, cells = diagnosis.experiment, diagnosis.cells(diagnosis.search_data, [CLEAN], 1)
    if not cells:  # they have no labels
        return True
    cells = cells.first(len(diagnosis.search))
    build = partial(diagnosis.hybrids.build, choice.swaps, network=choice.graph)
    (scores,) = experiment.scores({choice.graph: build}, cells).values()
    return bounds(cells.by_observation(scores - experiment.pair(cells)[1]))[1] >= 0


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
        how = (
            "as the baseline has them"
            if read_operators(hybrids.baseline.onnx).is_quantised
            else "in float"
        )
        changes.append(f"keeps {len(nodes):,} of {counted(total, 'quantised layer')} {how}")
    return " and ".join(changes)
