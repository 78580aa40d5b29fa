import os
import subprocess
import sys

import pytest

import robustgate
from robustgate.files import replacing
from tests.support import make_results, write

HEAVY = {"torch", "mlflow", "dvc", "onnxruntime", "timm"}


def python(code, **environment):
    env = {key: value for key, value in os.environ.items() if "TELEMETRY" not in key}
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, env=env | environment, text=True).split()


def modules_after(code):
    return set(python(f"{code}\nimport sys; print(*sys.modules)"))


def test_start_up_imports_nothing_heavy():
    assert not modules_after("import robustgate.cli.main") & (HEAVY | {"numpy", "pydantic"})


def test_judging_imports_no_model_library(tmp_path):
    make_results({"clean": [1, 1]}).save(tmp_path)
    policy = write(tmp_path / "policy.yaml", "checks: [{metric: clean/top1, min: 0.5}]")
    code = f"import robustgate; assert robustgate.gate({str(tmp_path)!r}, None, {str(policy)!r})"
    assert not modules_after(code) & HEAVY


def test_the_gate_script_imports_no_model_library():
    assert not modules_after("import robustgate.project.freshness") & HEAVY


def test_telemetry_is_off_unless_the_user_chose():
    code = (
        "import os, robustgate\n"
        "for name in 'MLFLOW', 'ORT', 'HF_HUB': print(os.environ[f'{name}_DISABLE_TELEMETRY'])"
    )
    assert python(code) == ["true", "1", "1"]
    assert python(code, ORT_DISABLE_TELEMETRY="0") == ["true", "0", "1"]


def test_dvc_sends_nothing(repository):
    config = (repository / ".dvc/config").read_text()
    assert "analytics = false" in config
    assert "check_update = false" in config


def test_every_public_name_loads():
    assert [getattr(robustgate, name).__name__ for name in robustgate.__all__] == robustgate.__all__
    assert not hasattr(robustgate, "evaluat")


def test_a_failed_write_leaves_the_old_file_alone(tmp_path):
    def fail_half_way():
        with replacing(path) as partial:
            partial.write_text("ne")
            raise OSError("disk full")

    path = write(tmp_path / "file", "old")
    with pytest.raises(OSError, match="disk full"):
        fail_half_way()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
