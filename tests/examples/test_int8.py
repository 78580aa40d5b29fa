"""The example's own files, run as its README says, on a few sample photos."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import robustgate
from robustgate.data.sources import open_source
from robustgate.evaluation.suites import load_suite


@pytest.mark.slow
def test_the_quantised_file_is_gated_against_its_parent(repository, tmp_path, monkeypatch):
    leftovers = shutil.ignore_patterns("*.onnx", "outputs")
    copy = shutil.copytree(repository / "examples/int8", tmp_path / "int8", ignore=leftovers)
    monkeypatch.chdir(copy)
    photos = sorted(open_source("sample").files.root.glob("imagenet_0*.jpg"))
    subprocess.run([sys.executable, "quantise.py", *photos], check=True)
    assert Path("resnet18-int8.onnx").stat().st_size < 12 << 20  # a byte for each weight

    options = {"suite": "broad.yaml", "only": ["*/contrast/*", "attack/*"], "images": 6}
    int8, parent = (
        robustgate.evaluate(card, "sample", device="cpu", **options)
        for card in ("int8.yaml", "float.yaml")
    )
    assert int8.metrics["attack/fgsm/small/top1"] < int8.metrics["clean/top1"]
    assert int8.metrics["clean/top1"] >= 0.5
    verdict = robustgate.gate(int8, parent, "policy.yaml")
    assert "corruption/contrast/top1" in {finding.metric for finding in verdict.findings}
    assert "gradients from its twin" in " ".join(verdict.notes)
    assert load_suite("contrast.yaml").corruption.names == ("contrast",)
