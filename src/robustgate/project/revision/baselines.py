"""From a baseline as `params.yaml` names it to a card."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from robustgate.models.declarations import Declaration, declare
from robustgate.project import layout
from robustgate.project.git import find_commit
from robustgate.project.revision.base_files import provide_model, require_complete
from robustgate.project.revision.checkout import open_revision
from robustgate.spec.params import CHAMPION, load_params
from robustgate.storage.cache.in_use import cache_entry
from robustgate.storage.cache.writing import is_intact, sign_folder
from robustgate.storage.files import cache_home, digest, write_text
from robustgate.versions import export_version

_TITLE = "title.txt"


def declare_baseline(baseline: str, candidate: Declaration) -> Declaration:
    if baseline == CHAMPION or baseline.startswith("models:"):
        from robustgate.registry.baseline import declare_version

        return declare_version(baseline, candidate.card.name, layout.home(), layout.params_file())
    if baseline.startswith("git:"):
        card = _card_at(baseline.removeprefix("git:"))
        title = card.with_name(_TITLE).read_text(encoding="utf-8")
        return declare(str(card)).model_copy(update={"label": f"{title} at {baseline}"})
    return declare(baseline)


def _card_at(ref: str) -> Path:
    """The model that a commit declares, kept whole in the cache, since its checkout is not kept."""
    project, cache = layout.home(), cache_home().absolute()
    key = digest(find_commit(project, ref), str(project), export_version())
    card = cache_entry("revisions", key) / "card.yaml"
    if not is_intact(card.parent):
        from robustgate.models.bundle import write_bundle
        from robustgate.models.model import load_model

        (cache / "revisions").mkdir(parents=True, exist_ok=True)
        with (
            open_revision(project, ref) as revision,
            revision.entered(),
            TemporaryDirectory(".partial", "", cache / "revisions") as scratch,
        ):
            model = load_params(layout.params_file()).model
            provide_model(revision, model)
            files = load_model(declare(model, revision.root, revision.relocation), cache=cache)
            require_complete(revision, files.info)
            write_bundle(files, Path(scratch, key))
            write_text(Path(scratch, key, _TITLE), files.info.title)
            sign_folder(Path(scratch, key))
            if not is_intact(card.parent):  # another run may have been quicker
                shutil.rmtree(card.parent, ignore_errors=True)
                Path(scratch, key).rename(card.parent)
    return card
