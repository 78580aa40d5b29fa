"""`robustgate init`: a project in a folder, with nothing there overwritten."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from robustgate.errors import RobustgateError, gist, listing
from robustgate.project.git import ask_git, git
from robustgate.project.init.advice import advice_for_ci
from robustgate.project.init.card_and_params import Draft, fill_in, recall
from robustgate.project.init.policies import PR_IMAGES, PR_POLICY, RELEASE_POLICY, policies
from robustgate.project.init.requirements import (
    CONSTRAINTS,
    REQUIREMENTS,
    constraints,
    requirements,
)
from robustgate.project.init.workflows import (
    GITLAB_JOBS,
    GITLAB_PIPELINE,
    gitlab_include,
    gitlab_jobs,
    workflow_for,
)
from robustgate.project.project import ASIDE, Project
from robustgate.project.revision.dvc_files import dvc_root
from robustgate.storage.files import write_text

TEMPLATES = Path(__file__).parent / "templates"

CiSystem = Literal["github", "gitlab", "none"]


@dataclass
class Scaffold:
    """What was done, and what is left for the user. Paths start from the project's root."""

    written: list[Path] = field(default_factory=list)
    kept: list[Path] = field(default_factory=list)  # in the way, and other than ours
    notes: list[str] = field(default_factory=list)


def init(
    root: Path,
    model: str | None = None,
    weights: str | None = None,
    data: str | None = None,
    ci: CiSystem | None = None,
    *,
    unlabelled: bool = False,
) -> Scaffold:
    """Paths in `model`, `weights` and `data` start from `root`."""
    root = root.resolve()
    pipeline = ASIDE if _names_are_taken(root) else Path()
    params_file = pipeline / "params.yaml"
    is_new = not (root / params_file).exists()
    if not is_new and (model or weights or data):
        raise RobustgateError(
            f"{params_file} exists already, and init overwrites nothing. Set model and data in it."
        )
    for path in (pipeline / "dvc.yaml", pipeline / "outputs"):
        if is_new and pipeline == ASIDE and (root / path).exists():
            raise RobustgateError(f"{path} is where the pipeline would go. Move it, and run again.")
    own = Draft(root, params_file, (TEMPLATES / "params.yaml").read_text(encoding="utf-8"))
    fill_in(own, model, weights, data, unlabelled=unlabelled)
    done = Scaffold(notes=own.notes)
    top = _git_top(root, done)
    _ensure_dvc(root, top, done)
    ci = ci or ("gitlab" if (root / GITLAB_JOBS).exists() else "github")
    files = dict(_files(own, top, sample=is_new and not model, github=ci == "github")) | own.files
    files |= _gitlab_files(own, top, done) if ci == "gitlab" else {}
    files |= _policies(own, done)
    if not (root / REQUIREMENTS).exists():
        files[REQUIREMENTS], warning = requirements()
        files[CONSTRAINTS] = constraints()
        done.notes += [f"{REQUIREMENTS} {warning}"] if warning else []
    for path, text in files.items():
        if not (root / path).exists():
            write_text(root / path, text)
            done.written.append(path)
        elif not (root / path).is_file() or (root / path).read_bytes() != text.encode():
            done.kept.append(path)
    _ignore(root, pipeline, done)
    done.notes += _notes(root, pipeline, list(files))
    with suppress(RobustgateError):  # which doctor reports
        done.notes += advice_for_ci(Project(root))
    return done


def _names_are_taken(root: Path) -> bool:
    """Whether the pipeline must go aside. DVC would delete what it takes for its own outputs."""
    if Project(root).params_file.parent == ASIDE:
        return True
    if (root / "dvc.yaml").is_file():
        return b"robustgate stage" not in (root / "dvc.yaml").read_bytes()
    if (root / "params.yaml").is_file():
        params = (root / "params.yaml").read_bytes()
        return not all(re.search(b"(?m)^%b:" % key, params) for key in (b"baseline", b"policy"))
    ignored = ask_git(root, "check-ignore", "outputs/")  # another clone may have one
    return bool(ignored) or (root / "outputs").exists() or (root / "outputs.dvc").exists()


def _files(own: Draft, top: Path, *, sample: bool, github: bool) -> Iterator[tuple[Path, str]]:
    folder, pipeline = own.root.relative_to(top).as_posix(), own.params_file.parent
    for template in sorted(TEMPLATES.rglob("*")):
        path = template.relative_to(TEMPLATES)
        if (
            template.is_dir()
            or template.suffix == ".pyc"
            or (path.parts[0] == ".github" and not github)
        ):
            continue
        text = template.read_text(encoding="utf-8")
        if path.parent.name == "workflows":
            if "dvc repro" in text and not find_spec("dvc"):
                continue
            place, text = workflow_for(template, top, folder, own.params_file)
            text = text.replace("suite=full", f"suite={own.full_suite}")
            yield Path(os.path.relpath(place, own.root)), text
        elif path.parts[0] == ".github":
            yield Path(os.path.relpath(top / path, own.root)), text
        elif path.name == "params.yaml":
            yield own.params_file, own.params
        elif path.name == "dvc.yaml" and pipeline.parts:  # DVC runs a stage in its file's folder
            yield pipeline / path, text.replace("cmd: robustgate", "cmd: cd .. && robustgate")
        elif sample or path.parts[0] != "registry":
            yield path, text


def _gitlab_files(own: Draft, top: Path, done: Scaffold) -> dict[Path, str]:
    folder, pipeline = own.root.relative_to(top).as_posix(), top / GITLAB_PIPELINE
    files, include = {GITLAB_JOBS: gitlab_jobs(folder, own.params_file)}, gitlab_include(folder)
    if not pipeline.exists():
        files[Path(os.path.relpath(pipeline, own.root))] = include
    elif (folder / GITLAB_JOBS).as_posix().encode() not in pipeline.read_bytes():
        done.notes.append(
            f"This project is not gated until {GITLAB_PIPELINE} has the lines below. Its stages "
            f"must include test, and its own jobs must run for merge requests too.\n{include}"
        )
    return files


def _policies(own: Draft, done: Scaffold) -> Iterator[tuple[Path, str]]:
    """Sizing them reads the photos, so a project that has both is left as it is."""
    missing = [path for path in (PR_POLICY, RELEASE_POLICY) if not (own.root / path).exists()]
    if not missing and (own.root / own.params_file).exists():
        return
    try:
        if (own.root / own.params_file).exists():
            recall(own, Project(own.root))
        made = policies(own.photos, own.images, has_gradients=own.has_gradients)
    except RobustgateError as error:
        made = policies(None, None, has_gradients=own.has_gradients)
        done.notes.append(
            f"The margins are for {PR_IMAGES:,} photos, as yours were not read: {gist(error)}"
        )
    yield from ((path, text) for path, (text, _) in made.items())
    if own.photos and PR_POLICY in missing:
        done.notes.append(f"{PR_POLICY}: {' '.join(made[PR_POLICY][1])}")


def _notes(root: Path, pipeline: Path, files: list[Path]) -> Iterator[str]:
    if pipeline.parts:
        yield f"The pipeline is in {pipeline}/, apart from any of this repository's own."
    for path in files:
        if path.match("workflows/robustgate.*.yml"):
            yield (
                f"robustgate.yml does not gate this project, so {path.name} does. Require its job "
                "in the branch's rules."
            )
    ignored = ask_git(root, "check-ignore", "--", *map(str, files)).splitlines()
    if ignored:
        yield f"git ignores {listing(ignored)}. Until you commit them, this project is not gated."


def _git_top(root: Path, done: Scaffold) -> Path:
    if not any((folder / ".git").exists() for folder in (root, *root.parents)):
        git(root, "init", "--quiet")
        done.written.append(Path(".git"))
    return Path(git(root, "rev-parse", "--show-toplevel")).resolve()


def _ensure_dvc(root: Path, top: Path, done: Scaffold) -> None:
    found = dvc_root(root)
    if found and found.is_relative_to(top):
        return
    if not find_spec("dvc"):
        done.notes.append("DVC is not installed, so use robustgate check in place of the pipeline.")
        return
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    logging.getLogger("dvc").setLevel(logging.WARNING)
    try:
        with Repo.init(str(root), subdir=root != top) as repo, repo.config.edit() as config:
            config["core"].update(analytics="false", check_update="false")
    except DvcException as error:
        raise RobustgateError(
            f"DVC could not be set up here: {gist(error)}. Run dvc init, and then this again."
        ) from None
    done.written.append(Path(".dvc"))


def _ignore(root: Path, pipeline: Path, done: Scaffold) -> None:
    """The one file that may be added to, as DVC itself does."""
    entries = [f"{(pipeline / 'outputs').as_posix()}/", "dvc_plots/", "mlflow.db*", "mlruns/"]
    entries += [".venv/"] if (root / ".venv").is_dir() else []
    path = root / ".gitignore"
    present = path.read_bytes() if path.exists() else b""
    lines = {line.strip().lstrip("/") for line in present.decode(errors="replace").splitlines()}
    missing = [f"/{entry}\n" for entry in entries if entry not in lines]
    if missing:
        gap = "" if not present else "\n" if present.endswith(b"\n") else "\n\n"
        newline = "\r\n" if b"\r\n" in present else "\n"
        with path.open("a", encoding="utf-8", newline=newline) as file:
            file.write(f"{gap}# What the pipeline writes, and the embedded MLflow store\n")
            file.writelines(missing)
        done.written.append(Path(path.name))
