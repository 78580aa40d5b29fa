from pathlib import Path

import pytest

from robustgate.gates.policy import load_policy
from robustgate.project.init.policies import policies
from tests.project.support import run, write_model
from tests.support import write, write_photos


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path, "model")
    return tmp_path


def init(data="photos"):
    result = run("init", "--model", "model.yaml", "--data", data)
    assert result.exit_code == 0, result.output
    return " ".join(result.output.split()), load_policy(Path("gates/pr.yaml"))


def test_this_projects_policies_are_what_init_writes(repository):
    for path, (text, _) in policies(None, None, has_gradients=True).items():
        assert (repository / path).read_text() == text


def test_no_default_check_only_warns(repository):
    for path in (repository / "gates").glob("*.yaml"):
        policy = load_policy(path)
        assert {policy.on_inconclusive, *(c.on_inconclusive for c in policy.checks)} == {
            "block",
            None,
        }


def test_margins_suit_the_photos_and_an_equal_model_passes_them(folder, repository):
    write_photos(folder / "photos", per_class=40)
    said, policy = init()
    usual = load_policy(repository / "gates/pr.yaml")
    assert 2 * usual.checks[0].max_drop < policy.checks[0].max_drop < 0.2
    assert f"of {100 * policy.checks[0].max_drop:g} on clean accuracy" in said
    assert "A typical class has 40 photos, and is blocked once it loses" in said
    assert policy.checks[-1].metric == "attack/square_linf/small/top1"

    write_model(folder, "new", scale=2)
    write(
        folder / "trial.yaml",
        "model: new.yaml\nbaseline: model.yaml\ndata: photos\npolicy: gates/pr.yaml\n",
    )
    assert run("check", "--params", "trial.yaml").exit_code == 0
    write_model(folder, "new", blue=-1)
    result = run("check", "--params", "trial.yaml")
    assert (result.exit_code, "robustgate check --params trial.yaml" in result.output) == (1, True)
    assert "clean/top1[class=blue] fell" in result.output


def test_a_policy_that_was_deleted_is_sized_again_from_the_params(folder):
    write_photos(folder / "photos", per_class=40)
    _, before = init()
    Path("gates/pr.yaml").unlink()
    assert run("init").exit_code == 0
    assert load_policy(Path("gates/pr.yaml")) == before


def test_it_slices_by_categories_and_not_by_what_could_name_a_person(folder):
    photos = sorted(write_photos(folder / "photos", per_class=20).glob("*/*"))
    rows = [
        f"{p.relative_to(folder)},{p.parent.name},"
        f"{('rear', 'front')[at % 2]},{'ab'[at % 2]},P-10{at % 3},{at}"
        for at, p in enumerate(photos)
    ]
    write(folder / "labels.csv", "\n".join(["path,label,camera,patient,code,shot", *rows]))
    said, policy = init("labels.csv")
    assert (policy.columns, "It slices by camera" in said) == (["camera"], True)
    assert "It does not slice by patient, code, shot" in said


def test_photos_without_labels_get_a_project_too(folder):
    for at, photo in enumerate(write_photos(folder / "sorted", per_class=10).glob("*/*")):
        write(folder / f"photos/{at}.jpg", photo.read_bytes())
    assert run("init", "--model=model.yaml", "--data=photos").exit_code == 2
    assert (
        "on 30 photos" in run("init", "--model=model.yaml", "--data=photos", "--unlabelled").output
    )
    assert run("check").exit_code == 0
