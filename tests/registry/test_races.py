"""Eight processes at once, and a kill before each write, on SQLite and on the server."""

from functools import partial
from itertools import count

import pytest

from robustgate import RobustgateError
from robustgate.registry.champion import Change, finish_pending, make_change, read_champion_log
from robustgate.registry.model_files import download
from robustgate.registry.references import find_version
from robustgate.registry.store import open_store
from robustgate.registry.verdicts import stored_verdict
from tests.registry.processes import killed_before_statement, killed_before_write, race
from tests.registry.support import NAME, ProcessGroup

EIGHT = range(1, 9)
AFTER_THE_CLAIM = 2  # the write of a promotion that moves the alias


@pytest.fixture(params=["local", "remote"])
def newcomers(request, tmp_path):
    """A team whose store does not exist yet."""
    if request.param == "remote":
        return request.getfixturevalue("remote")
    return ProcessGroup(tmp_path, tmp_path / "mlruns")


def repro(team, model):
    """Everyone has the same baseline, as the branches of one repository do."""
    baseline = team.register(100, purpose="baseline")
    team.gate(model, against=100)
    return baseline.version, team.register(model).version


@pytest.mark.slow
def test_eight_that_create_the_store_and_register_lose_nothing(newcomers):
    entries = race([partial(repro, newcomers, model) for model in EIGHT])
    assert not [entry for entry in entries if isinstance(entry, Exception)]
    (baseline,) = {baseline for baseline, _ in entries}
    assert newcomers.served(f"/{baseline}") == 100
    assert [newcomers.served(f"/{version}") for _, version in entries] == list(EIGHT)
    shown = [(v.verdict, v.against, v.metrics) for v in newcomers.history().versions]
    figures = {"clean/top1": 0.5}
    assert shown == [(None, None, figures)] + [("pass", baseline, figures)] * 8


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.slow
def test_of_eight_promotions_exactly_one_wins(team, first):
    if not first:
        team.crown(1)
    versions = [number + (not first) for number in EIGHT]
    for model in versions:
        team.gate(model, against=None if first else 1)
    calls = [partial(team.promote, v, by=f"racer {v}", first=first, reason="Go") for v in versions]
    outcomes = race(calls, locked=False)
    (winner,) = (outcome for outcome in outcomes if isinstance(outcome, Change))
    losers = [str(outcome) for outcome in outcomes if isinstance(outcome, RobustgateError)]
    assert len(losers) == 7
    assert all(f"champion by {winner.by}" in loser and "Gate it again" in loser for loser in losers)
    assert team.served() == winner.version
    assert team.history().changes[int(not first) :] == (winner,)
    assert team.registered_models() == [NAME]


@pytest.mark.slow
def test_eight_that_want_the_same_change_make_it_once(team):
    team.crown(1, 2)
    team.gate(3, against=2)
    outcomes = race([partial(team.promote, 3)] * 8, locked=False)
    assert outcomes.count(None) == 7
    assert {change.version for change in race([team.rollback] * 8, locked=False)} == {2}
    assert team.moves()[2:] == [("promote", 2, 3), ("rollback", 3, 2)]


def test_a_slow_claim_loses_to_one_that_has_been_cleared_away(local):
    local.crown(1)
    local.gate(2, against=1)
    with open_store(local.home) as store:
        stale = read_champion_log(store, NAME)
    winner = local.promote(2)
    with open_store(local.home) as store:
        assert make_change(store, stale, winner.model_copy(update={"version": 1})) == winner
    assert (local.served(), local.registered_models()) == (2, [NAME])


def test_a_slow_finisher_does_not_undo_a_later_change(local):
    local.crown(1)
    local.gate(2, against=1)
    local.gate(3, against=2)
    assert killed_before_write(AFTER_THE_CLAIM, partial(local.promote, 2))
    with open_store(local.home) as store:
        stale = read_champion_log(store, NAME)
    local.promote(3)
    with open_store(local.home) as store:
        finish_pending(store, stale)
    assert (local.served(), local.history().notes) == (3, ())


def test_a_claim_does_not_outlive_its_registered_model(local):
    local.gate(1)
    assert killed_before_write(
        AFTER_THE_CLAIM, partial(local.promote, 1, first=True, reason="To begin")
    )
    with local.client() as client:
        client.delete_registered_model(NAME)
    local.gate(2)
    assert local.history().champion is None
    local.promote(1, first=True, reason="Anew")
    assert (local.served(), local.registered_models()) == (2, [NAME])


def test_a_kill_while_the_store_is_created_leaves_nothing_in_the_way(tmp_path):
    team = ProcessGroup(tmp_path, tmp_path / "mlruns")
    assert killed_before_statement(100, team.register)
    assert list(tmp_path.glob("*.partial"))
    assert team.register().version == 1
    assert not list(tmp_path.glob("*.partial*"))


@pytest.mark.parametrize(
    "team", ["local", pytest.param("remote", marks=pytest.mark.slow)], indirect=True
)
@pytest.mark.slow
def test_a_kill_at_any_step_of_registering(team, tmp_path):
    team.register(100)
    for step in count():
        model = step + 1
        if not killed_before_write(step, partial(team.gate, model)):
            break
        verdict = team.gate(model)
        with open_store(team.home) as store:
            version = find_version(store, NAME, model + 1)
            download(store, version, tmp_path / str(model))  # which checks every file
            assert stored_verdict(store, version) == verdict
    assert step > 20
    assert team.promote(model, first=True, reason="To begin").verdict == "pass"
    runs, versions = team.runs_and_versions()
    assert len(runs) == len(versions) == model + 1
    assert {(r.info.status, r.data.metrics["clean/top1"]) for r in runs} == {("FINISHED", 0.5)}
    assert {version.tags["clean/top1"] for version in versions} == {"0.5000"}


@pytest.mark.parametrize("step", range(5))
@pytest.mark.slow
def test_a_kill_at_any_step_of_promoting(team, step):
    team.crown(1, 2)
    team.gate(3, against=2)
    assert killed_before_write(step, partial(team.promote, 3))
    history = team.history()
    assert (history.champion, team.served()) == [(2, 2), (2, 2), (3, 2), (3, 3), (3, 3)][step]
    assert any("unfinished" in note for note in history.notes) == (step in (2, 3))
    team.promote(3)
    assert (team.served(), team.moves()[2:]) == (3, [("promote", 2, 3)])
    assert (team.registered_models(), team.history().notes) == ([NAME], ())


@pytest.mark.parametrize("step", range(7))
@pytest.mark.slow
def test_a_kill_at_any_step_of_rolling_back(team, step):
    team.crown(1, 2, 3)
    assert killed_before_write(step, team.rollback)
    assert (team.rollback().version, team.served()) == (2, 2)
    assert team.moves()[3:] == [("rollback", 3, 2)]
    assert (team.registered_models(), team.history().notes) == ([NAME], ())
    assert team.rollback().version == 1


def test_promoting_and_rolling_back_have_no_other_step(local):
    local.crown(1)
    local.gate(2, against=1)
    assert not killed_before_write(5, partial(local.promote, 2))
    assert not killed_before_write(7, local.rollback)
    assert local.moves()[1:] == [("promote", 1, 2), ("rollback", 2, 1)]


def cut_short(team):
    """A rollback that is made in full, and then cannot say so."""

    def report(change):
        raise BrokenPipeError

    with pytest.raises(BrokenPipeError):
        team.rollback(report=report)


def test_an_unreported_rollback_is_not_repeated_even_after_other_commands(local):
    local.crown(1, 2, 3)
    cut_short(local)
    cut_short(local)
    assert local.promote(2) is None
    with pytest.raises(RobustgateError, match="rolled back"):
        local.promote(3)
    assert [local.rollback().version for _ in range(2)] == [2, 1]


@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.slow
def test_an_unreported_rollback_does_not_stand_in_for_one_of_a_later_champion(local, by_hand):
    local.crown(1, 2, 3)
    cut_short(local)
    local.gate(4, against=2)
    if by_hand:
        with local.client() as client:
            client.set_registered_model_alias(NAME, "champion", "4")
    else:
        local.promote(4)
    assert (local.rollback().previous, local.served()) == (4, 2)


def test_a_killed_promotion_still_beats_a_later_rival(local):
    local.crown(1)
    local.gate(2, against=1)
    local.gate(3, against=1)
    assert killed_before_write(AFTER_THE_CLAIM, partial(local.promote, 2))
    with pytest.raises(RobustgateError, match="another model, models:/classifier/2"):
        local.promote(3)
    assert local.served() == 2
