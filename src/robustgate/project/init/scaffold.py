"""`robustgate init`: a project in the current folder, with nothing there overwritten."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from robustgate.errors import RobustgateError, gist
from robustgate.project import layout
from robustgate.project.git import git
from robustgate.project.init.card_and_params import Draft, draft, quoted
from robustgate.project.init.workflows import requirements
from robustgate.storage.files import write_text

TEMPLATES = Path(__file__).parent / "templates"
_PIPELINE = (Path("dvc.yaml"), Path("params.yaml"))
_IGNORED = ("outputs/", "dvc_plots/", "mlflow.db*", "mlruns/")


@dataclass
class Scaffold:
    """What was done, and what is left for the user."""

    written: list[Path] = field(default_factory=list)
    kept: list[Path] = field(default_factory=list)  # in the way, and other than ours
    notes: list[str] = field(default_factory=list)


def init(model: str | None = None, weights: str | None = None, data: str | None = None) -> Scaffold:
    aside = _needs_room()
    params = layout.ASIDE / "params.yaml" if aside else Path("params.yaml")
    if params.exists() and (model or weights or data):
        raise RobustgateError(
            f"{params} exists already, and init overwrites nothing. Set model and data in it."
        )
    if aside and not params.exists():
        for taken in filter(Path.exists, (layout.ASIDE / "dvc.yaml", layout.ASIDE / "outputs")):
            raise RobustgateError(
                f"{taken} is where the pipeline would go. Move it, and run again."
            )
    own = draft((TEMPLATES / "params.yaml").read_text(encoding="utf-8"), model, weights, data)
    done = Scaffold(notes=list(own.notes))
    top = _git_top(done)
    _ensure_dvc(top, done)
    for path, text in _files(own, top, done, aside=aside, sample=not (model or params.exists())):
        if not path.exists():
            write_text(path, text)
            done.written.append(path)
        elif not path.is_file() or path.read_bytes() != text.encode():
            done.kept.append(path)
    ignored = [_set_aside(entry) if aside else entry for entry in _IGNORED]
    _ignore([*ignored, *([".venv/"] if Path(".venv").is_dir() else [])], done)
    if aside:
        done.notes.append(
            f"The pipeline is in {layout.ASIDE}/, apart from any of this repository's own."
        )
    return done


def _needs_room() -> bool:
    """Whether the root's names are taken. DVC would delete what it takes for its own outputs."""
    if layout.params_file().parent == layout.ASIDE:
        return True
    stages, params = (path.read_bytes() if path.is_file() else None for path in _PIPELINE)
    if stages is not None:
        return b"robustgate stage" not in stages
    if params is not None:
        return not all(re.search(b"(?m)^%b:" % key, params) for key in (b"baseline", b"policy"))
    with suppress(RobustgateError):  # git fails where it is not ignored
        git(Path(), "check-ignore", "outputs/", env={"GIT_LITERAL_PATHSPECS": "0"})
        return True  # another clone may have one
    return any(Path(name).exists() for name in ("outputs", "outputs.dvc"))


def _files(
    own: Draft, top: Path, done: Scaffold, *, aside: bool, sample: bool
) -> Iterator[tuple[Path, str]]:
    subfolder = Path.cwd().resolve().relative_to(top)
    for template in sorted(TEMPLATES.rglob("*")):
        path = template.relative_to(TEMPLATES)
        if template.is_dir() or template.suffix == ".pyc":
            continue
        text = own.params if path.name == "params.yaml" else template.read_text(encoding="utf-8")
        if path.parts[0] == ".github":
            if path.parts[1] == "workflows":
                text = _in_subfolder(_set_aside(text) if aside else text, subfolder)
                text = text.replace("suite=full", f"suite={own.full_suite}")
            yield Path(*[".."] * len(subfolder.parts), path), text
        elif path in _PIPELINE and aside:  # DVC runs a stage in its file's folder
            yield layout.ASIDE / path, text.replace("cmd: robustgate", "cmd: cd .. && robustgate")
        elif sample or path.parts[0] != "registry":
            yield path, text
    yield from own.files.items()
    if not (path := Path("gates/requirements.txt")).exists():
        text, warning = requirements()
        done.notes += [f"{path} {warning}"] if warning else []
        yield path, text


def _set_aside(text: str) -> str:
    return layout.set_aside(text).replace("outputs/", f"{layout.ASIDE}/outputs/")


def _in_subfolder(workflow: str, subfolder: Path) -> str:
    """GitHub reads workflows only at the top of a repository."""
    return re.sub(
        r"(?m)(working-directory: |path: (?=\S*outputs/))(\S+)$",
        lambda found: found[1] + quoted((subfolder / found[2]).as_posix()),
        workflow,
    )


def _git_top(done: Scaffold) -> Path:
    here = Path.cwd().resolve()
    if not any((folder / ".git").exists() for folder in (here, *here.parents)):
        git(here, "init", "--quiet")
        done.written.append(Path(".git"))
    return Path(git(here, "rev-parse", "--show-toplevel")).resolve()


def _ensure_dvc(top: Path, done: Scaffold) -> None:
    here = Path.cwd().resolve()
    if (found := layout.dvc_root(here)) and found.is_relative_to(top):
        return
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    logging.getLogger("dvc").setLevel(logging.WARNING)
    try:
        with Repo.init(str(here), subdir=here != top) as repo, repo.config.edit() as config:
            config["core"].update(analytics="false", check_update="false")
    except DvcException as error:
        raise RobustgateError(
            f"DVC could not be set up here: {gist(error)}. Run dvc init, and then this again."
        ) from None
    done.written.append(Path(".dvc"))


def _ignore(entries: list[str], done: Scaffold) -> None:
    """The one file that may be added to, as DVC itself does."""
    path = Path(".gitignore")
    present = path.read_bytes() if path.exists() else b""
    lines = {line.strip().lstrip("/") for line in present.decode(errors="replace").splitlines()}
    if missing := [f"/{entry}\n" for entry in entries if entry not in lines]:
        gap = "" if not present else "\n" if present.endswith(b"\n") else "\n\n"
        with path.open(
            "a", encoding="utf-8", newline="\r\n" if b"\r\n" in present else "\n"
        ) as file:
            file.write(f"{gap}# What the pipeline writes, and the embedded MLflow store\n")
            file.writelines(missing)
        done.written.append(path)
