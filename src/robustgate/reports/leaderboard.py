"""The leaderboard, as a page that loads nothing else, a CSV and Markdown."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from robustgate.gates.ranking import Place
from robustgate.reports import robustart, scatter
from robustgate.reports.boards import Board, Entry
from robustgate.reports.formatting import figure
from robustgate.reports.markup import csv_table, escape, markdown_table
from robustgate.reports.pages import render_page
from robustgate.results.metrics import lower_is_better
from robustgate.safe_text import printable
from robustgate.spec.records import FORMAT_VERSION
from robustgate.storage.files import write_text

LEGEND = (
    "Each figure has its 95% interval. A rank such as 2\N{EN DASH}3 is a tie: a paired test, "
    "corrected for the number of pairs, cannot order those models on these photos."
)
TRANSFER = (
    "The share of each model's right answers that are broken by FGSM crafted on the surrogate."
)
_ABSENT = "\N{EN DASH}"


def leaderboard_files(folder: Path) -> list[Path]:
    return [folder / f"leaderboard.{suffix}" for suffix in ("html", "csv", "md")]


def write_leaderboard(boards: Sequence[Board], folder: Path) -> list[Path]:
    renders = {".html": _html, ".csv": _csv, ".md": _markdown}
    texts = {path: renders[path.suffix](boards) for path in leaderboard_files(folder)}
    for path, text in texts.items():
        write_text(path, text)
    return list(texts)


def ranks(place: Place | None) -> str:
    if place is None:
        return _ABSENT
    return f"{place.best}" + f"\N{EN DASH}{place.worst}" * (place.worst > place.best)


def bounds(metric: str, place: Place) -> str:
    return f"{figure(metric, place.lower).rstrip('%')} to {figure(metric, place.upper).rstrip('%')}"


def _html(boards: Sequence[Board]) -> str:
    script = (files("robustgate.reports") / "templates/leaderboard/sort.js").read_text("utf-8")
    return render_page(
        "leaderboard.html.jinja",
        boards=boards,
        script=script,
        script_sha256=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        colours=scatter.colours([entry for board in boards for entry in board.entries]),
        legend=LEGEND,
        transfer=TRANSFER,
        robustart=robustart.LEGEND,
        scatter=scatter,
        ranks=ranks,
        bounds=bounds,
        figure=figure,
        lower_is_better=lower_is_better,
    )


def _csv(boards: Sequence[Board]) -> str:
    header = ["format_version", "board", "model", "fingerprint", "family", "training"]
    header += ["parameters", "flops", "metric", "value", "lower", "upper", "photos"]
    rows = (
        [
            FORMAT_VERSION,
            number,
            name,
            fingerprint,
            about.family,
            about.training,
            about.parameters,
            about.flops,
            metric,
            *place,
        ]
        for number, board in enumerate(boards, start=1)
        for name, about, fingerprint, places in board.entries
        for metric, place in sorted(places.items())
    )
    return csv_table([*header, "best_rank", "worst_rank"], rows)


def _markdown(boards: Sequence[Board]) -> str:
    blocks = ["# Leaderboard", LEGEND]
    for board in boards:
        blocks.append(f"## {escape(printable(board.setting))}")
        if board.apart:
            blocks.append(f"Not comparable with the first board: {escape(printable(board.apart))}.")
        header = [f"Rank on {board.metrics[0]}", "Model", "Family", *scatter.COSTS.values()]
        rows = (
            [
                *(ranks(entry.places.get(board.metrics[0])), entry.name, entry.about.family or ""),
                *(scatter.magnitude(getattr(entry.about, cost)) for cost in scatter.COSTS),
                *(_cell(entry, metric) for metric in board.metrics),
            ]
            for entry in board.entries
        )
        blocks.append(markdown_table([*header, *board.metrics], rows, words=3))
        for budget, metrics in board.transfers.items():
            rows = ([e.name, *(_cell(e, m) for m in metrics.values())] for e in board.entries)
            blocks += [f"### Transfer at the {escape(budget)} budget", TRANSFER]
            blocks.append(markdown_table(["Model", *(f"from {name}" for name in metrics)], rows, 1))
        blocks += ["### As in RobustART", robustart.LEGEND] if board.robustart else []
        for table in board.robustart:
            blocks += [f"#### {escape(table.title)}", markdown_table(table.header, table.rows, 1)]
        blocks.append("\n".join(f"- {escape(printable(note))}" for note in board.notes))
    blocks.append(f"<!-- robustgate leaderboard, format {FORMAT_VERSION} -->")
    return "\n\n".join(filter(None, blocks)) + "\n"


def _cell(entry: Entry, metric: str) -> str:
    place = entry.places.get(metric)
    return f"{figure(metric, place.value)} ({bounds(metric, place)})" if place else _ABSENT
