"""Where a source's paths start from."""

import pytest

from robustgate.data.manifest import pull_manifest
from robustgate.data.sources import open_source
from tests.data.helpers import PHOTOS, below, label_file, pull, write_archive, write_folder
from tests.support import refused, write

SOURCES = ["photos", "photos/list.csv", "photos,list.csv", "a.zip/val", "a.tar,list.csv"]


@pytest.fixture
def project(tmp_path):
    root = tmp_path / "project"
    write_folder(root / "photos", PHOTOS | {"list.csv": label_file()})
    write(root / "list.csv", label_file())
    write_archive(root / "a.zip", below("val/"))
    write_archive(root / "a.tar")
    return root


@pytest.mark.parametrize("text", SOURCES)
def test_paths_start_from_the_root_and_the_text_stays_as_typed(text, project, monkeypatch):
    monkeypatch.chdir(project.parent)
    source = open_source(text, root=project.relative_to(project.parent))
    monkeypatch.chdir(project / "photos" / "red")
    manifest = pull_manifest(source, 5, 0)
    assert manifest.source == text
    assert manifest.photos == pull(project / "photos").photos


def test_the_current_folder_does_not_stand_in_for_the_root(project, monkeypatch):
    monkeypatch.chdir(project)
    with refused("The data photos does not exist", str(project.parent / "photos")):
        open_source("photos", root=project.parent)
