"""What may become the champion, and the record that it leaves."""

from datetime import UTC, date, datetime

import pytest

from robustgate.gates.policy import Waiver
from robustgate.registry.promotion import NotPassedError
from tests.registry.support import NAME
from tests.support import edit, refused, write_colour_onnx

VERDICT, REPORTS = "robustgate.verdict", "robustgate.verdict.reports"


def set_tags(team, version, tags):
    with team.client() as client:
        for key, value in tags.items():
            client.set_model_version_tag(NAME, str(version), key, value)


@pytest.mark.slow
def test_a_release_history(team):
    team.crown(1, 2, 3)
    assert team.served() == 3
    assert team.promote(3) is None
    assert [team.rollback("Misses at night").version, team.served()] == [2, 2]
    assert [team.rollback().version, team.served()] == [1, 1]
    with refused("no earlier champion", "--force"):
        team.rollback()
    assert team.moves() == [
        *[("first", None, 1), ("promote", 1, 2), ("promote", 2, 3)],
        *[("rollback", 3, 2), ("rollback", 2, 1)],
    ]
    assert team.registered_models() == [NAME]

    history = team.history()
    assert (history.champion, history.notes) == (1, ())
    assert [(v.version, v.verdict, v.against) for v in history.versions] == [
        *[(1, "pass", None), (2, "pass", 1), (3, "pass", 2)]
    ]
    first, second, _, back, _ = history.changes
    assert (first.by, first.reason, back.by, back.reason) == (
        *("ann", "To begin", "bob", "Misses at night"),
    )
    assert (second.verdict, second.reports) == ("pass", history.versions[1].reports)
    assert first.at <= back.at <= datetime.now(UTC)


def test_the_first_champion_is_explicit_and_must_have_passed(local):
    local.gate(1, min=0.9)
    with refused("no champion", "--first --reason"):
        local.promote(1)
    with refused("--first is recorded with a reason"):
        local.promote(1, first=True)
    with refused("--reason has 0 characters"):
        local.promote(1, first=True, reason="  ")
    with refused("did not pass"):
        local.promote(1, first=True, reason="To begin")
    local.crown(1)
    local.gate(2)
    with refused("already has a champion, version 1"):
        local.promote(2, first=True, reason="Again")


@pytest.mark.parametrize(
    ("rule", "outcome"), [({"min": 0.9}, "regressed"), ({"max_drop": 0.01}, "inconclusive")]
)
def test_only_force_gets_past_the_verdict(local, rule, outcome):
    local.crown(1)
    local.gate(2, against=1, **rule)
    with pytest.raises(NotPassedError, match=f"{outcome} on clean/top1") as caught:
        local.promote(2)
    assert (caught.value.outcome, local.served()) == (outcome, 1)
    with refused("--force is recorded with a reason"):
        local.promote(2, force=True)
    change = local.promote(2, force=True, reason="It's '100%' [urgent]")
    assert (change.action, change.verdict, local.served()) == ("force", outcome, 2)
    assert local.history().changes[-1].reason == "It's '100%' [urgent]"


def test_a_pass_must_be_against_the_present_champion(team):
    team.crown(1)
    team.gate(2, against=1)
    team.gate(3, against=1)
    team.promote(2)
    with refused("passed against onnx:1.onnx", "now another model, models:/classifier/2", "again"):
        team.promote(3)
    team.gate(3)
    with refused("passed without a baseline"):
        team.promote(3)
    team.gate(3, against=2)
    assert team.promote(3).previous == 2


def test_edited_tags_promote_nothing(local):
    local.crown(1)
    local.register(2)
    set_tags(local, 2, {VERDICT: "pass"})
    with refused("has no verdict"):
        local.promote(2)

    local.gate(2, against=1, min=0.9)
    set_tags(local, 2, {VERDICT: "pass"})
    with refused("did not pass"):
        local.promote(2)

    local.gate(3, against=1)
    set_tags(local, 2, local.runs_and_versions()[1][2].tags)
    with refused("a verdict on another model"):
        local.promote(2)

    local.gate(4, against=3)
    set_tags(local, 1, {"robustgate.fingerprint": local.history().versions[2].fingerprint})
    with refused("the champion is now another model"):
        local.promote(4)


def test_an_edited_or_deleted_verdict_promotes_nothing(team):
    digest = team.gate(1, min=0.9).digest()
    (stored,) = team.artifacts.glob(f"**/{digest[:12]}/verdict.json")
    for spoil in (lambda: edit(stored, "regressed", "pass"), stored.unlink):
        spoil()
        with refused("missing or has been changed"):
            team.promote(1, first=True, reason="To begin")


def test_a_trials_pass_does_not_count(local):
    local.crown(1)
    trial = local.gate(2, against=1, trial=True)
    with refused("dvc exp run does not count"):
        local.promote(2)
    run_id = local.register(2).run_id
    for folder in ("trials", "verdicts", "verdicts/../trials"):
        set_tags(local, 2, {REPORTS: f"runs:/{run_id}/{folder}/{trial.digest()[:12]}"})
        with refused("dvc repro"):
            local.promote(2)
    local.gate(2, against=1, min=0.2)
    offered = []
    local.promote(2, require_terms=lambda verdict, provenance: offered.append(verdict))
    assert [verdict.findings[0].limit for verdict in offered] == [0.2]


def test_a_pass_ends_with_its_waiver(local):
    def waived(verdict):
        waiver = Waiver(
            check="clean/top1",
            reason="Known",
            fingerprint=verdict.candidate.fingerprint,
            expires=date(2020, 1, 2),
        )
        finding = verdict.findings[0].model_copy(update={"waiver": waiver})
        return verdict.model_copy(update={"findings": (finding,)})

    local.gate(1, amend=waived)
    with refused("waiver for clean/top1 that expired on 2020-01-02"):
        local.promote(1, first=True, reason="To begin")


@pytest.mark.parametrize("force", [False, True])
def test_other_bytes_are_never_promoted(team, force):
    team.crown(1)
    team.gate(2, against=1)
    write_colour_onnx(team.stored(2, "model.onnx"), 3.0)
    with refused("models:/classifier/2", "not the ones that were judged"):
        team.promote(2, force=force, reason="Urgent")
    assert team.served() == 1


def test_other_preprocessing_is_never_promoted(local):
    local.gate(1)
    edit(local.stored(1, "MLmodel"), "bilinear", "bicubic")
    with refused("not the ones that were judged"):
        local.promote(1, first=True, reason="To begin")


def test_a_rollback_checks_the_files_too(local):
    local.crown(1, 2)
    local.stored(1, "model.onnx").unlink()
    with refused("Files of models:/classifier/1 are missing"):
        local.rollback()
    assert local.served() == 2


def test_a_workflow_does_not_undo_a_rollback(local):
    local.crown(1, 2)
    local.rollback("Misses at night")
    with refused("rolled back by bob", "(Misses at night)", "--reason"):
        local.promote(2)
    assert local.promote(2, reason="It was the camera").action == "promote"


def test_a_rollback_does_not_return_to_what_was_rolled_back(local):
    local.crown(1, 2)
    local.rollback()
    local.gate(3, against=1)
    local.promote(3)
    assert local.rollback().version == 1


def test_a_rollback_passes_over_deleted_versions(local, caplog):
    local.crown(1, 2, 3)
    with local.client() as client:
        client.delete_model_version(NAME, "3")
        client.delete_model_version(NAME, "2")
    assert local.history().notes == ("The champion alias was removed outside robustgate.",)
    with caplog.at_level("INFO"):
        assert (local.rollback().version, local.served()) == (1, 1)
    assert "Passing over version 2" in caplog.text


def test_an_alias_that_was_moved_by_hand_is_the_champion(local):
    local.crown(1)
    local.register(2)
    local.gate(3, against=1)
    with local.client() as client:
        client.set_registered_model_alias(NAME, "champion", "2")
    assert "moved to version 2 outside robustgate" in local.history().notes[0]
    with refused("another model, models:/classifier/2"):
        local.promote(3)
    local.gate(3, against=2)
    local.promote(3)
    assert [local.rollback().version for _ in range(2)] == [2, 1]


def test_a_champion_from_another_tool_is_replaced_only_by_force(local, tmp_path):
    with local.client() as client:
        client.create_registered_model(NAME)
        client.create_model_version(NAME, (tmp_path / "theirs").as_uri())
        client.set_registered_model_alias(NAME, "champion", "1")
    local.gate(2)
    with refused("was not registered by robustgate", "--force"):
        local.promote(2)
    local.promote(2, force=True, reason="Adopting robustgate")
    with refused("was not registered by robustgate", "Write a card"):
        local.promote(1, force=True, reason="Back")
    assert local.rollback().version == 1
    assert [version.metrics for version in local.history().versions] == [{}, {"clean/top1": 0.5}]


def test_a_damaged_record_is_named(local):
    local.crown(1)
    with local.client() as client:
        client.set_registered_model_tag(NAME, "robustgate.change.1", "{")
    with refused("The tag robustgate.change.1 of 'classifier'", "edited by hand"):
        local.history()


@pytest.mark.parametrize("scored", [{"runtime": "torch"}, {"precision": "float16"}])
def test_a_pass_that_was_not_the_files_own_does_not_count(local, scored):
    def amend(verdict):
        return verdict.model_copy(update={"candidate": verdict.candidate.model_copy(update=scored)})

    local.gate(1, amend=amend)
    with refused("its own ONNX file has not passed"):
        local.promote(1, first=True, reason="To begin")
