import csv

import pytest

from robustgate.models.model import Model
from robustgate.project.leaderboards import leaderboard
from robustgate.project.project import Project
from robustgate.registry.registration import register
from robustgate.registry.store import open_store
from robustgate.results.table import Prediction, Row
from robustgate.spec.cards import About
from tests.project.support import run
from tests.reports.verdicts import AWKWARD
from tests.support import (
    describe_model,
    make_results,
    refused,
    results_of,
    write,
    write_colour_onnx,
)

NAME = f"={AWKWARD} \"'><img src=x>{'W' * 150}"
TRANSFER = "attack/transfer_old/small"
SETTINGS = {TRANSFER: {"surrogate": "old.yaml", "black_box": True}}


def results(name, clean, foggy, about=None, model=None, **changes):
    counts = {"clean": clean, "corruption/fog/1": foggy, TRANSFER: clean // 2}
    right = {condition: [1] * n + [0] * (200 - n) for condition, n in counts.items()}
    model = model or describe_model(label=name, onnx_sha256=name, about=about)
    return make_results(right, model, settings=SETTINGS, **changes)


@pytest.fixture
def board(tmp_path):
    for folder, one in {
        "a": results("small", 190, 100, About(family="CNN", parameters=9 * 10**5, flops=10**9)),
        "b": results("large", 170, 102, About(family="CNN", parameters=10**8, flops=10**10)),
        "deep/c": results(NAME, 180, 160, About(family=NAME, parameters=10**7)),
        "d": results("unsized", 100, 20),
        "e": results("reseeded", 200, 200, seed=1),
    }.items():
        one.save(tmp_path / "results" / folder)
    assert run("leaderboard", tmp_path / "results", "--out", tmp_path).exit_code == 0
    return tmp_path


def rows(folder, metric):
    with (folder / "leaderboard.csv").open(encoding="utf-8") as file:
        return [row for row in csv.DictReader(file) if row["metric"] == metric]


def test_the_csv_ranks_within_boards_and_keeps_text_inert(board):
    found = rows(board, "corruption/top1")
    assert [(r["board"], r["value"], r["best_rank"], r["worst_rank"]) for r in found] == [
        ("1", "0.8", "1", "1"),
        ("1", "0.51", "2", "3"),
        ("1", "0.5", "2", "3"),
        ("1", "0.1", "4", "4"),
        ("2", "1.0", "1", "1"),
    ]
    assert found[0]["model"] == found[0]["family"] == f"'{NAME}"


def test_the_markdown_shows_ties_transfer_and_why_a_board_is_apart(board):
    text = (board / "leaderboard.md").read_text("utf-8")
    assert "| 2\N{EN DASH}3 | small | CNN | 900 k | 1 G | 50.0% (43.1 to 56.9) | 95.0% (" in text
    assert "| Model | from old |" in text
    assert "Not comparable with the first board: their seeds are 0 and 1." in text
    assert " \"'><img" not in text


def test_the_page_sorts_both_ways_with_gaps_last(board, browse):
    table = browse("leaderboard.html").locator(".board").first

    def order(heading=None):
        if heading:
            table.get_by_role("button", name=heading).click()
        names = table.locator("tbody th").evaluate_all("all => all.map(th => th.dataset.key)")
        return ["odd" if name == NAME else name for name in names]

    assert order() == ["odd", "large", "small", "unsized"]
    assert order("clean") == ["small", "odd", "large", "unsized"]
    assert order("clean") == ["unsized", "large", "odd", "small"]
    assert order("Parameters") == ["small", "odd", "large", "unsized"]
    assert order("Parameters") == ["large", "odd", "small", "unsized"]


def test_the_plots_put_larger_to_the_right_and_better_above(board, browse):
    page = browse("leaderboard.html")
    plot = page.get_by_label("corruption/top1 against Parameters")
    small, large, odd = (mark.bounding_box() for mark in plot.locator("circle").all())
    assert small["x"] < odd["x"] < large["x"]
    assert odd["y"] < large["y"] < small["y"]
    assert plot.locator(".link").count() == 1
    assert page.get_by_label("corruption/top1 against FLOPs").locator("circle").count() == 2
    assert "Not plotted: unsized" in page.locator(".plots").first.inner_text()
    assert page.locator(".transfer tbody td").first.inner_text().startswith("50%")
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("width", [360, 1440])
def test_only_tables_scroll_sideways(board, browse, width):
    page = browse("leaderboard.html")
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_a_model_that_masks_its_gradients_is_not_ranked_on_attacks(tmp_path):
    right = Prediction([0, 1], 0.5)
    for name, flag in (("honest", None), ("masking", "zero_gradient")):
        table = [
            Row("a.jpg", "clean", 0, right),
            Row("a.jpg", "attack/fgsm/small", 0, right, flag=flag),
        ]
        results_of(table, describe_model(label=name, onnx_sha256=name)).save(tmp_path / name)
    leaderboard(Project(), [tmp_path], tmp_path)
    assert [row["model"] for row in rows(tmp_path, "attack/worst/small/top1")] == ["honest"]
    assert "masking masks its gradients" in (tmp_path / "leaderboard.md").read_text("utf-8")


def test_it_reads_mlflow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with refused("MLflow has no results"):
        leaderboard(Project(), [], tmp_path)
    with open_store(tmp_path) as store:
        for scale in (1, 2):
            model = write_colour_onnx(onnx := tmp_path / f"{scale}.onnx", scale)
            model = model.model_copy(update={"source": f"onnx:{onnx.name}"})
            register(store, results("", 150, 50 * scale, model=model), Model(model, onnx, None), {})
        store.client.set_terminated(store.client.create_run(store.experiment_id).info.run_id)
    leaderboard(Project(), [], tmp_path)
    assert [(row["model"], row["value"]) for row in rows(tmp_path, "corruption/top1")] == [
        ("classifier v2: onnx:2.onnx", "0.5"),
        ("classifier v1: onnx:1.onnx", "0.25"),
    ]
    write(next(tmp_path.glob("mlruns/**/results/provenance.json")), "{}")
    with refused("not those that were registered"):
        leaderboard(Project(), [], tmp_path)


def test_bad_input_is_refused(board):
    with refused("no results in or under"):
        leaderboard(Project(), [board / "missing"], board)
    with refused("Did you mean 'clean/top1'?"):
        leaderboard(Project(), [board / "results"], board, ["clean/top_1"])
    results("stopped", 1, 1, reached={}).save(board / "results/stopped")
    with refused("stopped's results", "stops early"):
        leaderboard(Project(), [board / "results/stopped"], board)
    leaderboard(Project(), [board / "results"], board)
    assert len(rows(board, "clean/top1")) == 5
