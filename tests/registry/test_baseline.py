"""A version as a baseline's card."""

from pathlib import Path

import pytest

from robustgate.registry.baseline import declare_version
from robustgate.storage.files import sha256_of
from tests.registry.support import NAME
from tests.support import refused, write, write_colour_onnx

PARAMS = Path("params.yaml")
CONTENTS = "robustgate.contents"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ROBUSTGATE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def fetched(team, baseline="champion", name=NAME):
    declared = declare_version(baseline, name, team.home, PARAMS)
    return declared.label, declared.weights_sha256


def test_each_way_to_name_a_version(local):
    local.crown(1, 2)
    first, second = (sha256_of(local.stored(version, "model.onnx")) for version in (1, 2))
    with local.client() as client:
        client.set_registered_model_alias(NAME, "edge", "1")
    assert fetched(local) == ("classifier v2 (champion)", second)
    assert fetched(local, "models:/classifier@edge", "other") == ("classifier v1 (edge)", first)
    assert fetched(local, "models:/classifier/2") == ("classifier v2", second)
    local.rollback()
    assert fetched(local) == ("classifier v1 (champion)", first)
    with refused("does not name one version"):
        fetched(local, "models:/classifier/latest")


def test_a_renamed_model_goes_by_its_new_name(local):
    local.crown(1)
    with local.client() as client:
        client.rename_registered_model(NAME, "pets")
    assert declare_version("champion", "pets", local.home, PARAMS).card.name == "pets"


def test_the_cache_saves_the_download_and_is_mended_when_damaged(local, cache):
    local.crown(1)
    expected = fetched(local)
    (copy,) = cache.glob("versions/*/model.onnx")
    before = copy.stat()
    assert (fetched(local), copy.stat().st_mtime_ns) == (expected, before.st_mtime_ns)
    write(copy, "damaged")
    assert fetched(local) == expected


def test_other_bytes_are_never_a_baseline(local):
    local.crown(1)
    write_colour_onnx(local.stored(1, "model.onnx"), 3.0)
    with refused("not the ones that were judged"):
        fetched(local)


def test_an_edited_tag_does_not_lend_a_version_another_ones_cached_files(local):
    local.crown(1, 2)
    fetched(local, "models:/classifier/1")
    with local.client() as client:
        first, second = (client.get_model_version(NAME, n).source[len("models:/") :] for n in "12")
        client.set_logged_model_tags(
            second, {CONTENTS: client.get_logged_model(first).tags[CONTENTS]}
        )
    with refused("Files of models:/classifier/2 are missing"):
        fetched(local)
