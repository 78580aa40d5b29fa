"""Where a source's paths start from, and how a named source is added."""

import pytest

from robustgate.data.folders import Folder
from robustgate.data.manifest import pull_manifest
from robustgate.data.sources import NAMED_SOURCES, Source, open_source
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


def test_a_new_source_is_one_entry(project, monkeypatch):
    def initials(request):
        def label(source, paths):
            return [path.split("/")[1][0] for path in paths]

        folder = request.existing(request.find(request.location))
        return Source(request.text, request.name, Folder(folder), label=label)

    monkeypatch.setitem(NAMED_SOURCES, "initials", initials)
    manifest = pull_manifest(open_source("initials:photos", root=project), None, 0)
    assert (manifest.source, manifest.labels) == ("initials:photos", ("b", "g", "r"))


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("sample:x", "sample alone"),
        ("imagenet", "imagenet:PATH"),
        ("imagenet_p", "imagenet_p:PATH"),
    ],
)
def test_a_name_with_the_wrong_location(tmp_path, text, remedy):
    with refused(remedy):
        open_source(text, root=tmp_path)
