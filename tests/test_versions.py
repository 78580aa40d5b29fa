import shutil

import pytest

from robustgate import families, versions

FAMILIES = list(families.families())


@pytest.mark.parametrize(
    ("file", "affected"),
    [
        ("noise/corruptions/blur.py", {"corruption", "perturbation"}),
        ("attacks/gradient.py", {"attack"}),
        ("families/system.py", {"system"}),
        ("data/decoding.py", set(FAMILIES)),
        ("results/photo_scores.py", set()),
    ],
)
def test_editing_code_invalidates_only_what_it_measures(tmp_path, monkeypatch, file, affected):
    def current():
        return {family: families.family_version(family) for family in FAMILIES}

    before = current()
    package = shutil.copytree(versions._PACKAGE, tmp_path / "robustgate")
    (package / file).write_text("changed = True")
    monkeypatch.setattr(versions, "_PACKAGE", package)
    monkeypatch.setattr(families, "code_version", versions.code_version.__wrapped__)
    assert {
        family for family, version in current().items() if version != before[family]
    } == affected


@pytest.mark.parametrize("part", ["moved", "noise/moved.py", "__pycache__"])
def test_code_that_has_moved_is_an_error(part):
    with pytest.raises(FileNotFoundError, match="no source code"):
        versions.code_version("noise", part)
