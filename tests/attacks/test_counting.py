import pytest

from robustgate.evaluation.evaluator import Evaluator
from robustgate.evaluation.photo_sets import pull_data
from robustgate.evaluation.suites import plan_suite
from robustgate.models.declarations import declare
from robustgate.models.model import load_model
from robustgate.models.predictor import Predictor
from robustgate.spec.run_config import RunConfig
from tests.support import write

BUDGETS = "budgets: {a: {linf: 1/255, l2: 0.2}, b: {linf: 6/255, l2: 1}, c: {linf: 32/255, l2: 4}}"


@pytest.fixture
def gradients(monkeypatch):
    """Grows by the size of each batch that the torch model is given."""
    sizes, network = [], Predictor.network

    def counting(self):
        if "counting" not in vars(self):
            real = network.__get__(self)
            self.counting = lambda images: sizes.append(len(images)) or real(images)
        return self.counting

    monkeypatch.setattr(Predictor, "network", property(counting))
    return sizes


@pytest.mark.parametrize("names", ["fgsm, pgd_linf, mim_linf", "pgd_l2, square_linf", "ddn_l2"])
def test_the_count_is_the_passes_that_ran_whatever_was_cached(
    tiny, tmp_path, passes, gradients, names
):
    suite = write(tmp_path / "suite.yaml", f"attack: {{names: [{names}], queries: 20, {BUDGETS}}}")
    plans, config = plan_suite(str(suite)), RunConfig(device="cpu")
    models, data = (
        {"a": load_model(declare(str(tiny / "bad.yaml")))},
        pull_data(str(tiny / "photos"), plans, config),
    )

    def measured(cache, keep=lambda cell: True):
        evaluator = Evaluator(models, data, plans, config, cache=tmp_path / cache)
        cells = {"a": [cell for cell in evaluator.cells("a", "attack") if keep(cell)]}
        most = evaluator.most_passes(cells)
        evaluator.measure(cells)
        assert evaluator.passes_needed <= most
        return evaluator.passes_needed, evaluator.passes_cached

    passes.clear()
    needed, cached = measured("cold")
    assert (cached, needed) == (0, sum(passes) + sum(gradients))
    assert measured("cold") == (needed, needed)
    measured("warm", lambda cell: cell.condition.level == "b")
    assert measured("warm")[0] == needed
