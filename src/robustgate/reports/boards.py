"""What a leaderboard shows: a board for each group of results that were measured the same way."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from robustgate.errors import RobustgateError, counted, suggest
from robustgate.gates.pairing import require_same_labels, require_whole
from robustgate.gates.ranking import Place, comparable_groups, rank, why_apart
from robustgate.reports.robustart import Table, robustart_tables
from robustgate.results.caveats import caveats
from robustgate.results.metrics import HEADLINES, lower_is_better, matching
from robustgate.results.results import Results
from robustgate.spec import zoo
from robustgate.spec.cards import About

# Natural noise leads, as the family with the most conditions behind it.
_USUAL = ("corruption/top1", *(name for name in HEADLINES if not name.endswith("chance_aupr")))
_TRANSFER = "attack/transfer_*/*/fool_rate"


class Entry(NamedTuple):
    name: str
    about: About
    fingerprint: str
    places: Mapping[str, Place]  # by metric


@dataclass(frozen=True)
class Board:
    setting: str
    apart: str | None  # why it is not part of the first board
    metrics: Sequence[str]
    transfers: Mapping[str, Mapping[str, str]]  # metrics, by budget and surrogate
    entries: Sequence[Entry]
    notes: Sequence[str]
    robustart: Sequence[Table] = ()

    def photos(self, metric: str) -> int:
        return min((e.places[metric].photos for e in self.entries if metric in e.places), default=0)


def make_boards(named: Sequence[tuple[str, Results]], patterns: Sequence[str] = ()) -> list[Board]:
    """Of several results of one model on one board, the first is kept."""
    for name, results in named:
        require_whole(results, f"entry {name}")
    known = {metric: None for _, results in named for metric in results.readings}
    for pattern in patterns:
        if not matching(pattern, known):
            raise RobustgateError(
                f"No results have the metric {pattern}. {suggest(pattern, known)}"
            )
    names = {id(results): name for name, results in named}
    groups = comparable_groups([results for _, results in named])
    return [_board(group, names, patterns or _USUAL, groups[0][0]) for group in groups]


def _board(
    group: Sequence[Results], names: Mapping[int, str], patterns: Sequence[str], leader: Results
) -> Board:
    distinct: dict[str, Results] = {}
    notes = []
    for results in group:
        require_same_labels(group[0], results, f"entry {names[id(results)]}")
        if (
            first := distinct.setdefault(results.provenance.model.fingerprint, results)
        ) is not results:
            notes.append(f"{names[id(results)]} is left out as a repeat of {names[id(first)]}.")
    group = list(distinct.values())
    known = {metric: None for results in group for metric in results.readings}
    metrics = list({m: None for pattern in patterns for m in matching(pattern, known)}) or [
        "clean/top1"
    ]
    transfers: dict[str, dict[str, str]] = {}
    for metric in matching(_TRANSFER, known):
        _, kind, budget, _ = metric.split("/")
        transfers.setdefault(budget, {})[kind.removeprefix("transfer_")] = metric
    ranked = {metric: rank(group, metric) for metric in {*metrics, *matching(_TRANSFER, known)}}
    taken, entries = Counter(names[id(results)] for results in group), []
    for at, results in enumerate(group):
        model, name = results.provenance.model, names[id(results)]
        places = {metric: place for metric, own in ranked.items() if (place := own[at])}
        name += f" [{model.fingerprint[:8]}]" * (taken[name] > 1)
        entries.append(Entry(name, zoo.about(model), model.fingerprint, places))
        notes += caveats(results)
    entries.sort(key=lambda entry: (_order(entry, metrics[0]), entry.name))
    made = group[0].provenance
    setting = (
        f"{counted(made.data.images, 'photo')} from {made.data.source}, suite {made.suite}, "
        f"seed {made.seed}"
    )
    apart = why_apart(leader, group[0])
    tables = robustart_tables({entry.name: distinct[entry.fingerprint] for entry in entries})
    return Board(setting, apart, metrics, transfers, entries, list(dict.fromkeys(notes)), tables)


def _order(entry: Entry, metric: str) -> float:
    if metric not in entry.places:
        return math.inf
    return entry.places[metric].value * (1 if lower_is_better(metric) else -1)
