"""A family is one file: this one is dropped into a copy of the package."""

import shutil

from robustgate.results.results import Results
from robustgate.storage.files import package_folder
from tests.evaluation.processes import colour_project, finish, start
from tests.support import write

SWAP = """
from robustgate.families import Family
from robustgate.spec.conditions import Condition
from robustgate.spec.suites import Names, RotatedSection

ORDERS = {"rgb": [0, 1, 2], "bgr": [2, 1, 0]}


class SwapSection(RotatedSection):
    orders: Names


def conditions(section, suite):
    suite.require_known(section.orders, ORDERS, "swap.orders")
    return [Condition(name=f"swap/{order}") for order in section.orders]


def make(image, condition):
    return [image.pixels[:, :, ORDERS[condition.kind]]]


FAMILY = Family(SwapSection, conditions, make)
"""
PARAMS = "{model: card.yaml, baseline: none, data: photos, suite: suite.yaml, policy: policy.yaml}"


def test_a_new_family_is_one_file(tmp_path, monkeypatch):
    package = shutil.copytree(package_folder("robustgate"), tmp_path / "code/robustgate")
    write(package / "families/swap.py", SWAP)
    monkeypatch.setenv("PYTHONPATH", str(package.parent))
    command = colour_project(tmp_path)
    write(tmp_path / "suite.yaml", "swap: {orders: [rgb, bgr]}")
    finish(start(tmp_path, *command, "--out", "out"))

    # Read by this process, which does not have the family. Only green survives the swap.
    metrics = Results.load(tmp_path / "out").metrics
    assert [round(3 * metrics[f"swap{own}/top1"]) for own in ("/rgb", "/bgr", "")] == [3, 1, 2]

    write(tmp_path / "policy.yaml", "checks: [{metric: swap/*/top1, min: 0.5}]")
    write(tmp_path / "params.yaml", PARAMS)
    finish(start(tmp_path, "gate", "out", "--policy=policy.yaml", "--out=verdict"), code=1)
    finish(start(tmp_path, "check"), code=1)
    assert "swap/bgr/top1" in (tmp_path / "outputs/check/report.html").read_text()

    write(tmp_path / "suite.yaml", "swap: {orders: [brg]}")
    assert "swap.orders[0] is 'brg'" in finish(start(tmp_path, *command, "--out", "out"), code=2)
