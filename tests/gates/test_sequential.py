"""The choice of steps, on the benchmark's simulated models."""

from benchmarks.sequential import Scenario, Simulation, run_once
from robustgate.gates.clauses import spell_out
from robustgate.gates.policy import Policy
from robustgate.gates.sequential import SequentialTest


def extents(scenario, *checks, **policy):
    simulation = Simulation(scenario, 0)
    rules = Policy(checks=checks or scenario.checks(), **policy)
    clauses = spell_out(rules, "", simulation.candidate, simulation.references, {})
    test = SequentialTest(simulation, clauses, budget=None)
    while test.advance():
        pass
    return {clause.metric: simulation.extent(simulation.sample(clause)) for clause in clauses}


def test_a_suspect_gets_its_photos_first_and_is_named():
    scenario = Scenario(losses={"corruption/fog/": 0.14})
    runs = [run_once(scenario, number) for number in range(5)]
    assert all("corruption/fog/top1" in run.named and run.passes < 8000 for run in runs)
    reached = extents(scenario)
    assert reached["corruption/fog/top1"].images > reached["corruption/snow/top1"].images
    assert reached["attack/worst/top1"].images == 0


def test_models_that_disagree_less_are_settled_sooner():
    runs = [run_once(Scenario(disagreement=share), 0) for share in (0, 0.07, 0.23)]
    assert runs[0].passes < runs[1].passes < runs[2].passes
    assert (runs[0].outcome, runs[0].passes < 8000) == ("pass", True)


def test_when_the_photos_run_out_each_gets_more_conditions_only_if_that_could_decide():
    def depth(margin, **policy):
        check = {"metric": "corruption/top1", "max_drop": margin}
        return extents(Scenario(600, disagreement=0.4), check, **policy)[
            "corruption/top1"
        ].per_image

    assert depth("3%") > 5
    assert depth("3%", on_inconclusive="warn") == depth("0.1%") == 5


def test_models_that_lose_every_tolerance_are_seldom_called_regressed():
    losses = {"corruption/": 0.01, "system": 0.01, "clean": 0.01, "attack": 0.03}
    outcomes = [run_once(Scenario(100, losses=losses), number).outcome for number in range(40)]
    assert outcomes.count("regressed") <= 2 < outcomes.count("pass")
