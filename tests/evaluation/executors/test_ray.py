"""`--executor ray` on real nodes. `make test-ray` runs these."""

import re
import shutil
import time
from contextlib import closing

import pytest

from robustgate.models.devices import gpu_count
from robustgate.results.results import Results
from robustgate.storage.files import package_folder
from tests.evaluation.executors.cluster import ENVIRONMENT, Cluster, can_isolate
from tests.evaluation.processes import colour_project, finish, predictions, start
from tests.support import SMALL_SUITE, edit, write, write_photos

pytestmark = pytest.mark.ray

# A node that has STALL set stops in the middle of a task, and says so.
FACTORY = """
import os, pathlib, time, timm

def make():
    if marker := os.environ.get("STALL"):
        pathlib.Path(marker).touch()
        time.sleep(3600)
    return timm.create_model("test_resnet", num_classes=3)
"""


@pytest.fixture(scope="module")
def project(tiny, tmp_path_factory):
    """Every family that needs no download, with a second set of photos and a surrogate."""
    folder = shutil.copytree(tiny, tmp_path_factory.mktemp("driver") / "project")
    write_photos(folder / "shifted", per_class=2, seed=1)
    more = "  transfer: {bad: bad.yaml}\ndataset: {sources: {shifted: shifted}}\n"
    write(folder / "suite.yaml", SMALL_SUITE + more)
    write(folder / "factory.py", FACTORY)
    edit(folder / "good.yaml", "timm:test_resnet", "python:factory:make")
    edit(folder / "good.yaml", "size: 32", "size: 32, crop: 0.9, interpolation: bicubic")
    return folder


@pytest.fixture(scope="module")
def cluster(project):
    if not can_isolate():
        pytest.skip("needs Linux's user namespaces, to hide files and the network from Ray")
    with closing(Cluster(hidden=project.parent)) as cluster:
        cluster.add("head")
        yield cluster


@pytest.fixture(scope="module")
def expected(project):
    finish(start(project, *evaluate("local")))
    results = Results.load(project / "local")
    families = {plan.family for plan in results.provenance.families}
    assert families == {"clean", "corruption", "perturbation", "system", "attack", "dataset"}
    assert results.metrics["attack/pgd_linf/large/top1"] < results.metrics["clean/top1"]
    return results


def evaluate(out, *more):
    given = ["--data", "photos", "--suite", "suite.yaml", "--device", "cpu", "--no-cache"]
    return ["evaluate", "good.yaml", *given, "--out", out, *more]


def on_ray(cluster, folder, command, **environment):
    own = ENVIRONMENT | {"TMPDIR": str(cluster.hidden), "RAY_TMPDIR": str(cluster.folder)}
    return start(folder, *command, "--executor", "ray", prefix=cluster.inside, **own | environment)


def test_two_nodes_give_the_local_results(cluster, project, expected):
    second = cluster.add()
    log = finish(on_ray(cluster, project, evaluate("two")))
    cluster.kill(second)
    assert Results.load(project / "two") == expected
    assert len(re.findall("Measuring on ", log)) == 2


def test_a_node_killed_in_the_middle_of_a_task_changes_nothing(cluster, project, expected):
    marker = cluster.folder / "stalled"
    doomed = cluster.add(STALL=str(marker))
    driver = on_ray(cluster, project, evaluate("killed"))
    while not marker.exists():
        assert driver.poll() is None, finish(driver)
        time.sleep(0.1)
    cluster.kill(doomed)
    finish(driver)
    assert Results.load(project / "killed") == expected


def test_check_runs_through_the_ray_client(cluster, project):
    command = colour_project(folder := project.parent / "check")
    write(folder / "policy.yaml", "checks: [{metric: corruption/top1, min: 0.5}]")
    write(
        folder / "params.yaml",
        "{model: card.yaml, baseline: none, data: photos, suite: suite.yaml, policy: policy.yaml, "
        "device: cpu}",
    )
    log = finish(on_ray(cluster, folder, ["check"], RAY_ADDRESS="ray://127.0.0.1:10001"))
    assert log.count("Measuring on ") == 1
    finish(start(folder, *command, "--no-cache", "--out", "local"))
    rows = predictions(folder / "local").to_pylist()
    checked = predictions(folder / "outputs/check/candidate").to_pylist()
    assert checked
    assert all(row in rows for row in checked)


def test_a_node_with_other_measuring_code_is_refused(cluster, project):
    command = colour_project(folder := project.parent / "edited")
    package = shutil.copytree(package_folder("robustgate"), folder / "code/robustgate")
    edit(package / "noise/corruptions/blur.py", r"\Z", "# edited\n")
    driver = on_ray(cluster, folder, [*command, "--out", "out"], PYTHONPATH=str(package.parent))
    assert re.search("has other measuring code .*corruption code", finish(driver, code=2))
    assert not list(folder.glob("cache/shards/*/*"))


@pytest.mark.skipif(gpu_count() > 0, reason="needs a node that claims a GPU and has none")
def test_cuda_asks_ray_for_a_gpu_and_never_settles_for_the_cpu(cluster, project):
    command = [*colour_project(folder := project.parent / "gpu"), "--out", "out"]
    log = finish(on_ray(cluster, folder, [*command, "--device", "cuda"]), code=2)
    assert "no node of the Ray cluster offers a GPU" in log
    claims_one = cluster.add(gpus=1)
    log = finish(on_ray(cluster, folder, [*command, "--device", "auto"]), code=2)
    cluster.kill(claims_one)
    assert "torch cannot use the GPU" in log
