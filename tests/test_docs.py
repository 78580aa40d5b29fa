"""The examples in the README and in docs/, taken from the pages themselves."""

import re
import shlex
import shutil
import tarfile
import textwrap
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import pytest
from ruamel.yaml import YAML
from typer.main import get_command

from robustgate.cli.main import app
from robustgate.evaluation.suites import suite_record
from robustgate.gates.policy import Policy
from robustgate.registry.store import open_store
from robustgate.spec.cards import Card
from robustgate.spec.config import load_yaml
from robustgate.spec.params import Params
from robustgate.spec.recipes import Recipe
from robustgate.spec.studies import Study
from tests.support import write, write_photos

ROOT = Path(__file__).parent.parent
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
}
FENCE = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```$")

# Many examples show only a few keys of a file. These are the ones that it cannot do without.
REQUIRED = {
    Card: {"source": "timm:resnet18"},
    Policy: {"checks": "[{metric: clean/top1, min: 50%}]"},
    suite_record(): {},
    Params: {"model": "a.yaml", "baseline": "none", "data": "photos", "policy": "policy.yaml"},
    Recipe: {"model": "a.yaml", "data": "photos"},
    Study: {"recipe": "recipe.yaml", "evaluate": "{data: photos}"},
}
NETWORK = """
from torch import nn

def build(classes):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, classes))
"""


class Example(NamedTuple):
    page: str
    language: str
    text: str

    def __str__(self):
        return f"{self.page}: {self.text.splitlines()[0][:60]}"


def blocks(*languages):
    return [
        Example(page, language, textwrap.dedent(text))
        for page, content in PAGES.items()
        for language, text in FENCE.findall(content)
        if language in languages
    ]


def commands():
    """Each `robustgate ...` of a shell block, also after `&&`, a variable or torchrun."""
    return [
        Example(block.page, "sh", command)
        for block in blocks("sh")
        for command in re.findall(r"(?m)(?<!\S)robustgate [^#&|;\n]*", _joined(block.text))
    ]


def _joined(script):
    return re.sub(r"(?m)\\\n|(^| )#.*", " ", script)


def mentions():
    """Commands in running text, with brackets around what is optional."""
    return [
        Example(page, "sh", re.sub(r"[][]|\.\.\.", "", mention))
        for page, content in PAGES.items()
        for mention in dict.fromkeys(re.findall(r"`(robustgate [a-z][^`]*)`", content))
    ]


def record_for(example):
    """The kind of file that has all of the example's keys. None for a part of a workflow."""
    keys = YAML(typ="safe").load(example.text).keys()
    if "steps" in keys or "jobs" in keys:
        return None
    fitting = [record for record in REQUIRED if keys <= record.model_fields.keys()]
    assert fitting, f"no file of robustgate's has all of {sorted(keys)}"
    return fitting[0]


def parse(arguments):
    """Run the real command line, with commands that do nothing. Raises if it is refused."""

    def disarm(command):
        command.callback = None
        for below in getattr(command, "commands", {}).values():
            disarm(below)

    disarm(root := get_command(app))
    root.main(arguments, standalone_mode=False)


def test_no_example_is_overlooked():
    fences = sum(len(re.findall("(?m)^ *(?:```|~~~)", content)) for content in PAGES.values())
    assert fences == 2 * len(blocks("sh", "python", "yaml", "csv", "json", "text", ""))
    assert {record_for(example) for example in blocks("yaml")} == {*REQUIRED, None}
    assert {"docs/reference.md", "docs/mlflow.md"} <= {each.page for each in blocks("python")}
    shown = {example.text.split()[1] for example in commands()}
    assert shown >= {
        "init",
        "calibrate",
        "evaluate",
        "gate",
        "check",
        "promote",
        "rollback",
        "train",
    }
    assert len(mentions()) >= 10


@pytest.mark.parametrize("example", commands(), ids=str)
def test_a_command_is_accepted(example):
    parse(shlex.split(example.text)[1:])


@pytest.mark.parametrize("example", mentions(), ids=str)
def test_a_command_in_the_text_exists_with_its_options(example):
    parse([*shlex.split(example.text)[1:], "--help"])  # which excuses what is left out


@pytest.mark.parametrize(
    "line", ["promot", "promote --frist", "promote --frist --help", "gate a b", "cache prune 5GB"]
)
def test_a_wrong_command_would_be_noticed(line):
    with pytest.raises(Exception, match=r"No such|Missing|unexpected"):
        parse(line.split())


@pytest.mark.parametrize("example", blocks("yaml"), ids=str)
def test_yaml_is_a_valid_file_of_its_kind(example, tmp_path):
    values, record = YAML(typ="safe").load(example.text), record_for(example)
    if record is None:
        action = YAML(typ="safe").load(ROOT / ".github/actions/gate/action.yml")
        (step,) = (step for step in values["steps"] if "actions/gate" in step.get("uses", ""))
        assert step["with"].keys() <= action["inputs"].keys()
        return
    given = {"model" if key == "supernet" else key for key in values}
    rest = "".join(f"{key}: {x}\n" for key, x in REQUIRED[record].items() if key not in given)
    text = re.sub(r"\b([0-9a-f]{4})…", lambda cut: cut[1] * 16, example.text)  # a hash, cut short
    load_yaml(write(tmp_path / "example.yaml", text + rest), record, "example")


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The files that the examples name, with a one-layer network for each ResNet."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "gates", tmp_path / "gates")
    write(tmp_path / "registry/tiny.py", NETWORK)
    for name in ("resnet18", "resnet50"):
        write(
            tmp_path / f"registry/{name}.yaml",
            "source: python:tiny:build\noptions: {classes: 1000}\n"
            "preprocess: {size: 32, crop: 1, interpolation: bilinear}\n",
        )
    photos = write_photos(tmp_path / "photos", per_class=1)
    (photos / "red").rename(photos / "cat")
    (photos / "green").rename(photos / "dog")
    shutil.rmtree(photos / "blue")
    with tarfile.open(ROOT / "tests/fixtures/format-1/registry.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


# The architecture's examples are parts of the package, and test_extending.py runs them.
SCRIPTED = sorted({example.page for example in blocks("python")} - {"docs/architecture.md"})


@pytest.mark.parametrize("page", SCRIPTED)
@pytest.mark.slow
def test_a_pages_python_runs(page, project):
    """A page's blocks run in order, and may take `robustgate` and a torch `module` as given."""
    names = {}
    exec(f"import robustgate\n{NETWORK}\nmodule = build(2)", names)
    for example in blocks("python"):
        if example.page == page:
            with open_store(project) if "import mlflow" in example.text else nullcontext():
                exec(compile(example.text, page, "exec"), names)
