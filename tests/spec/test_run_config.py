"""A setting is one field: everything else follows from its mark."""

import shutil

import pytest

from robustgate.spec.run_config import Changes, RunConfig, settings_marked
from robustgate.storage.files import package_folder
from tests.evaluation.processes import colour_project, finish, start
from tests.support import edit, write

NEW_FIELD = """    flavour: Annotated[str, Changes.{mark}] = Field(default="plain")
    images:"""


def test_every_setting_has_a_mark():
    assert settings_marked(*Changes) == list(RunConfig.model_fields)


@pytest.mark.parametrize(
    ("mark", "measured_again", "code", "said"),
    [
        ("NO_RESULT", False, 0, "is the same model"),
        ("OUTPUTS", True, 3, "inconclusive"),
        ("INPUTS", True, 2, "their flavours are mint and plain"),
    ],
)
@pytest.mark.slow
def test_a_new_setting_is_one_field(tmp_path, monkeypatch, mark, measured_again, code, said):
    package = shutil.copytree(package_folder("robustgate"), tmp_path / "code/robustgate")
    edit(package / "spec/run_config.py", "    images:(?= Annotated)", NEW_FIELD.format(mark=mark))
    monkeypatch.setenv("PYTHONPATH", str(package.parent))
    command = [*colour_project(tmp_path), "--only", "clean"]
    finish(start(tmp_path, *command, "--out", "plain"))
    log = finish(start(tmp_path, *command, "--out", "mint", "--flavour", "mint"))
    assert ("; 0 of 12 cells cached" in log) == measured_again
    assert ("mint" in (tmp_path / "mint/provenance.json").read_text()) == measured_again

    write(tmp_path / "policy.yaml", "checks: [{metric: clean/top1, max_drop: 1%}]")
    gate = start(tmp_path, "gate", "mint", "plain", "--policy=policy.yaml", "--out=verdict")
    output = "".join(gate.communicate())
    assert gate.returncode == code
    assert said in " ".join(output.lower().split())
