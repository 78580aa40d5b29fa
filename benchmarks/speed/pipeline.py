"""This repository's own `dvc repro` on a CPU: from nothing, and again with nothing changed."""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from robustgate.results.results import Results

from .figures import Figure, percentages, ratios, seconds
from .rig import ROOT, Rig, timed

_SAMPLED = 1 / 6  # of the passes, which the bare script runs
_REPEATS = 5


def measure(rig: Rig) -> Iterator[Figure]:
    project, scratch = rig.new_folder(), rig.new_folder()
    for name in ("registry", "gates"):
        shutil.copytree(ROOT / name, project / name)
    for name in ("dvc.yaml", "params.yaml"):
        text = (ROOT / name).read_text(encoding="utf-8")
        (project / name).write_text(text.replace("device: auto", "device: cpu"), encoding="utf-8")
    command = scratch / "robustgate"
    command.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m {__package__}.counted "$@"\n')
    command.chmod(0o755)
    run = partial(
        timed,
        folder=project,
        PATH=os.pathsep.join([str(scratch), str(Path(sys.executable).parent), os.environ["PATH"]]),
        PYTHONPATH=os.pathsep.join([str(ROOT), str(ROOT / "src")]),
        ROBUSTGATE_CACHE=str(scratch / "cache"),
        PASSES_FILE=str(scratch / "passes.json"),
        MLFLOW_TRACKING_URI="",
        DVC_NO_ANALYTICS="1",
    )
    run(["git", "init"])
    run(["dvc", "init"])
    run(["dvc", "config", "core.check_update", "false"])

    cold, _ = run(["dvc", "repro"])
    passes = json.loads((scratch / "passes.json").read_text())
    job = {"passes": passes, "share": _SAMPLED, "folder": str(scratch)}
    bare = sum(replace(rig, device="cpu").peer("bare_work", **job))
    sides = (Results.load(project / "outputs" / r / "results") for r in ("candidate", "baseline"))
    top1 = percentages(side.metrics["corruption/top1"] for side in sides)
    forward, gradients = (sum(own[k] for own in passes.values()) for k in ("forward", "gradients"))
    yield Figure(
        "The default `dvc repro`, cold, as a multiple of its bare work",
        [cold / bare],
        "x",
        must=1.3,
        aim=1.1,
        ours=f"{seconds([cold])}; top-1 {top1}",
        peer=f"two exports, {forward:,} passes and {gradients:,} gradients: {seconds([bare])}",
        lower_is_better=True,
    )

    rounds = [[run(["dvc", verb])[0] for verb in ("repro", "status")] for _ in range(_REPEATS)]
    repro, status = zip(*rounds, strict=True)
    yield Figure(
        "A `dvc repro` with nothing changed, as a multiple of `dvc status`",
        ratios(repro, status),
        "x",
        must=5,
        aim=3,
        ours=seconds(repro),
        peer=f"dvc status: {seconds(status)}",
        lower_is_better=True,
    )
