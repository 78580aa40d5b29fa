"""The page, as a real browser shows it."""

from dataclasses import replace

import numpy as np
import pytest

from robustgate.reports import write_reports
from robustgate.results.flips import Flip
from robustgate.results.gallery import Panel, Picture
from robustgate.spec.conditions import Condition
from tests.reports.verdicts import AWKWARD, PASSED, everything, finding, verdict
from tests.support import describe_model, encode, make_results

NAME = f"{AWKWARD} \"'><img src=x>{'W' * 150}"
SETTINGS = {f"attack/{kind}/small": {"norm": "linf", "budget": 1 / 255} for kind in ("a", "b")}


@pytest.fixture
def visit(browse, tmp_path):
    def show(judged, *more):
        write_reports(judged, tmp_path, *more)
        return browse("report.html")

    return show


def sides():
    def side(right):
        outcomes = [1] * right + [0] * (10 - right)
        conditions = ["clean", "corruption/fog/1", "corruption/snow/2", *SETTINGS]
        model = describe_model(classes=(NAME, "dog", "eel"))
        return make_results(dict.fromkeys(conditions, outcomes), model, settings=SETTINGS)

    return side(4), side(9)


def gallery():
    flip = Flip(NAME, Condition(name="corruption/fog/1"), NAME, NAME, 0.9, 0.6)
    panel = Panel("corruption", 10, 20)
    picture = Picture(flip, encode(np.zeros((32, 48, 3), np.uint8), "JPEG"))
    return [replace(panel, pictures=(picture,) * 3), replace(panel, missing=NAME)]


@pytest.mark.parametrize("width", [360, 768, 1120, 1200, 1440])
def test_nothing_scrolls_sideways(visit, width):
    page = visit(everything(NAME), *sides(), gallery())
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == width
    overflows = "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth + 1).length"
    assert page.locator(".card, .scroll").evaluate_all(overflows) == 0


def test_names_stay_text_and_pictures_load(visit):
    page = visit(everything(NAME), *sides(), gallery())
    assert page.title() == f"FAIL: {NAME} may not replace old"
    for part in ("h1", "#warnings", "#waivers", ".slice", "#classes", "#gallery", "pre"):
        assert NAME in page.locator(part).inner_text()
    assert page.locator("script").count() == 0
    assert page.locator("img").evaluate_all("all => all.map(i => i.naturalWidth)") == [48] * 3


def test_the_charts_show_their_figures_and_sample_sizes(visit):
    page = visit(everything(), *sides())

    def words(selector):
        return " ".join(page.locator(selector).first.inner_text().split())

    assert (
        words(".heat tbody")
        == "fog -50 90→40 \N{EN DASH} -50 90→40 snow \N{EN DASH} -50 90→40 -50 90→40"
    )
    assert "A cell rests on 10 photos" in words("#corruptions")
    assert words(".curves figure:last-child").endswith("10 photos 100% clean 1/255 90% 90% 40% 40%")
    assert words(".classes tbody").endswith("10 90 → 40% dog")


def test_a_failing_interval_is_drawn_inside_the_shade_and_a_passing_one_outside(visit):
    page = visit(verdict(finding(), finding(**PASSED)))
    shade = page.locator(".beyond").first.bounding_box()
    failing, passing = (bar.bounding_box() for bar in page.locator(".bounds").all())
    edge = shade["x"] + shade["width"]
    assert shade["x"] < failing["x"] < failing["x"] + failing["width"] < edge < passing["x"]


def test_charts_are_left_out_without_the_results_that_they_need(visit):
    def sections(*results):
        page = visit(verdict(finding()), *results)
        return page.locator("section").evaluate_all("all => all.map(section => section.id)")

    assert sections() == ["checks", "evidence"]
    assert sections(make_results({"clean": [1]})) == ["checks", "evidence"]
    assert sections(sides()[0]) == ["checks", "corruptions", "attacks", "evidence"]


def test_many_findings_are_folded_away(visit):
    page = visit(verdict(*(finding(slice=f"class={n}", **PASSED) for n in range(100)), finding()))
    rows = page.locator(".checks tbody tr:visible")
    assert rows.count() == 6  # the one that failed, and five of the classes that passed
    assert rows.first.get_attribute("class") == "failed"
    page.get_by_text("95 more checks: 95 passed").click()
    assert rows.count() == 101


def test_the_page_follows_the_readers_colour_scheme(visit):
    page = visit(everything())
    backgrounds = []
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.append(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert backgrounds == ["rgb(244, 245, 247)", "rgb(14, 17, 22)"]
