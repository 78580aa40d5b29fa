import csv

import pytest

from robustgate.gates.ranking import Place
from robustgate.reports.study import Effect
from robustgate.reports.supernet import Chosen, Findings, Front, Network, write_findings
from robustgate.spec.supernets import Sample, Space

TOP1, FLIPS = "corruption/top1", "perturbation/flip_rate"
HOSTILE = "<script>alert(1)</script> | @all"


@pytest.fixture
def findings():
    space = Space.model_validate("mobilenetv3")
    small, large, poor = (
        Network(number, architecture, 1000, flops, {TOP1: top1, FLIPS: 0.1})
        for number, architecture, flops, top1 in zip(
            (1, 2, 3), space.draw(3, 0), (10**7, 10**9, 10**8), (0.5, 0.7, 0.4), strict=True
        )
    )
    sample = Sample(weights_sha256="a", run="r", recipe="r", count=3, seed=0, batch_norm_images=9)
    again = Place(0.45, 0.4, 0.52, 100, 1, 1)
    return Findings(
        sample,
        space,
        setting=f"Ranked on {HOSTILE}",
        photos={TOP1: 100, FLIPS: 20},
        networks=[small, large, poor],
        effects=[
            Effect("depth", "for each doubling", "equal FLOPs", TOP1, 0.03, 0.01, 0.05),
            Effect("size", "for each doubling", "equal FLOPs", TOP1, -0.01, -0.04, 0.02),
            Effect("depth", "for each doubling", "equal FLOPs", FLIPS, 0.02, 0.01, 0.03),
        ],
        fronts={
            TOP1: Front([Chosen(small, again), Chosen(large, None)], -0.05, 0.01),
            FLIPS: Front([Chosen(small, None)], None, None),
        },
        notes=[HOSTILE],
    )


def test_the_files_have_the_figures_and_may_be_written_again(findings, tmp_path):
    for _ in range(2):
        write_findings(findings, tmp_path)
    markdown = (tmp_path / "supernet.md").read_text()
    assert "| depth | +3.0 (+1.0 to +5.0) † | +2.0 (+1.0 to +3.0) † |" in markdown
    assert "| 10 M | 50.0% | 45.0% (40.0 to 52.0) |" in markdown
    assert "changed by -5.0 points on average, and networks chosen at random by +1.0" in markdown
    assert "<script>" not in markdown
    fronts = list(csv.reader((tmp_path / "fronts.csv").read_text().splitlines()))
    assert fronts[1:3] == [
        ["1", "1", TOP1, "10000000", "0.5", "0.45", "0.4", "0.52"],
        ["1", "2", TOP1, "1000000000", "0.7", "", "", ""],
    ]
    assert Sample.read(tmp_path / "sample.json", "") == findings.sample


@pytest.mark.parametrize("width", [360, 1400])
def test_the_page_fits_and_shows_gains_losses_and_the_front(findings, tmp_path, browse, width):
    write_findings(findings, tmp_path)
    page = browse("supernet.html")
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert HOSTILE in page.locator("header").inner_text()
    rows = page.locator(".effects tr").all()
    assert [row.get_attribute("class") for row in rows] == ["better", None, "worse"]
    plot = page.get_by_label(f"{TOP1} against FLOPs")
    small, large, poor = (mark.bounding_box() for mark in plot.locator(".drawn circle").all())
    assert small["x"] < poor["x"] < large["x"]
    assert large["y"] < small["y"] < poor["y"]
    assert (plot.locator(".first").count(), plot.locator(".again").count()) == (2, 1)
