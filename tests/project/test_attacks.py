"""Masking, bare ONNX files and transfer, from a card to a verdict."""

import onnx
import pytest

import robustgate
from robustgate.reports.wording import causes
from robustgate.results.masking import masking_findings
from tests.support import edit, refused, write, write_colour_onnx, write_photos

FACTORIES = """
import torch

GRID = torch.arange(32 * 32).view(32, 32)

class Colour(torch.nn.Module):
    def __init__(self, before=lambda x: x, after=lambda x: x):
        super().__init__()
        self.before, self.after = before, after

    def forward(self, images):
        return self.after(30 * self.before(images).mean(dim=(2, 3)))

def plain(): return Colour()
def reordered(): return Colour(after=lambda x: {"logits": x.flip(1)})
def times_1000(): return Colour(after=lambda x: 1000 * x)
def softmax(): return Colour(after=lambda x: x.softmax(1))
def rounded(): return Colour(before=lambda x: (x * 255).round() / 255)
def detached(): return Colour(before=lambda x: x.detach())
def misleading(): return Colour(before=lambda x: 2 * x.detach() - x)
def bypassed(): return Colour(before=lambda x: (x * 255).round() / 255 + x * (GRID == 0) / 100)
def scaled_softmax(): return Colour(after=lambda x: 50 * (10 * x).softmax(1))
def times_12(): return Colour(after=lambda x: 12 * x)
def imported(): return __import__("helper").make(Colour)
def not_a_model(): return 3
"""
PREPROCESS = "preprocess: {size: 32, crop: 1, interpolation: bilinear}\n"
SUITE = """
attack:
  names: [fgsm, pgd_linf, square_linf]
  budgets: {large: {linf: 30/255}}
  steps: 5
  queries: 100
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_photos(tmp_path / "photos", per_class=4)
    write(tmp_path / "cards/colours.py", FACTORIES)
    write(tmp_path / "suite.yaml", SUITE)
    write_colour_onnx(tmp_path / "cards/colour.onnx", 30.0)
    return tmp_path


def card(folder, source, classes="red, green, blue"):
    source = source if ":" in source else f"python:colours:{source}"
    text = f"source: {source}\nclasses: [{classes}]\n{PREPROCESS}"
    return write(folder / f"cards/{source.split(':')[-1]}.yaml", text)


def evaluate(model, **options):
    return robustgate.evaluate(model, "photos", suite="suite.yaml", **options)


def gate(folder, candidate, baseline, metric, rule="min: 1%"):
    policy = write(folder / "policy.yaml", f"checks: [{{metric: '{metric}', {rule}}}]")
    return robustgate.gate(candidate, baseline, policy)


def test_an_honest_model_has_no_finding(folder):
    results = evaluate(card(folder, "plain"))
    assert (results.metrics["clean/top1"], results.metrics["attack/worst/large/top1"]) == (1, 0)
    assert masking_findings(results) == []


@pytest.mark.parametrize(
    ("trick", "why"),
    [
        ("times_1000", "saturate the softmax"),
        ("softmax", "returns probabilities"),
        ("rounded", "gradient is zero"),
        ("detached", "gradient is zero"),
        ("misleading", "a random step does as much harm"),
        ("bypassed", "a random step does as much harm"),
        ("scaled_softmax", "a random step does as much harm"),
    ],
)
def test_masking_fails_the_attack_checks_and_says_why(folder, trick, why):
    masked = evaluate(card(folder, trick), only="attack/pgd_linf/*")
    verdict = gate(folder, masked, masked, "attack/*/large/top1", "min: 1%, max_drop: 10%")
    assert {finding.outcome for finding in verdict.findings} == {"regressed"}
    assert why in causes(verdict)[0]
    assert gate(folder, masked, None, "clean/top1").passed


@pytest.mark.slow
def test_the_worst_case_alone_is_the_same_for_fewer_passes(folder, passes):
    budgets = "{small: {linf: 12/255, l2: 3}, large: {linf: 18/255, l2: 2}}"
    edit(folder / "suite.yaml", "budgets: .*", f"budgets: {budgets}")
    edit(folder / "suite.yaml", "square_linf", "pgd_l2, square_linf")
    every, for_every = evaluate(card(folder, "plain")), sum(passes)
    edit(folder / "suite.yaml", "steps", "worst_only: true\n  steps")
    worst = evaluate(card(folder, "plain"))
    kept = ("clean/", "attack/worst/")
    assert worst.metrics == {name: x for name, x in every.metrics.items() if name.startswith(kept)}
    assert 0 < worst.metrics["attack/worst/large/top1"] < worst.metrics["attack/worst/small/top1"]
    assert sum(passes) - for_every < 0.9 * for_every

    policy = write(folder / "policy.yaml", "checks: [{metric: attack/worst/*/top1, min: 0.01}]")
    verdict = robustgate.gate(worst, worst, policy, out=folder / "gate")
    assert verdict.passed
    assert "Non-standard attack settings: pgd_l2 has 5 steps" in " ".join(verdict.notes)
    assert "Worst case" in (folder / "gate/report.html").read_text()
    with refused("conditions differ"):
        robustgate.gate(worst, every, policy)
    with refused("not measured", "no gradients"):
        robustgate.gate(evaluate(card(folder, "onnx:colour.onnx")), None, policy)


@pytest.mark.parametrize("names", ["[square_linf]", "[fgsm], transfer: {s: card.yaml}"])
def test_the_worst_case_alone_needs_a_white_box_attack_and_no_transfer(folder, names):
    budgets = "budgets: {small: {linf: 1/255}}"
    write(folder / "suite.yaml", f"attack: {{names: {names}, {budgets}, worst_only: true}}")
    with refused("worst_only needs a white-box attack"):
        evaluate(card(folder, "plain"))


def test_square_beating_the_gradient_attacks_is_a_finding(folder):
    findings = masking_findings(evaluate(card(folder, "misleading")))
    assert "more photos than the gradient attacks" in findings[-1]


def test_logits_too_small_to_be_called_saturated_do_not_blunt_ddn(folder):
    write(folder / "suite.yaml", "attack: {names: [ddn_l2], budgets: {large: {l2: 8}}}")
    results = evaluate(card(folder, "times_12"))
    assert (masking_findings(results), results.metrics["attack/ddn_l2/large/top1"]) == ([], 0)


def test_a_final_softmax_does_not_change_the_confidence(folder):
    plain, soft = (evaluate(card(folder, name), only="clean") for name in ("plain", "softmax"))
    expected = plain.predictions["confidence"].to_pylist()
    assert soft.predictions["confidence"].to_pylist() == pytest.approx(expected, abs=1e-5)


def test_black_box_attacks_alone_give_no_worst_case(folder):
    bare = evaluate(card(folder, "onnx:colour.onnx"), only="attack/square_linf/*")
    assert "bare ONNX" in gate(folder, bare, None, "clean/top1").notes[-1]
    with refused("not measured"):
        gate(folder, bare, None, "attack/worst/large/top1")


def test_a_change_in_code_that_a_factory_imports_misses_the_cache(folder, monkeypatch):
    def transfer(sign):
        code = f"make = lambda colour: colour(after=lambda logits: {sign} * logits)"
        write(folder / "library/helper.py", code)
        return evaluate(card(folder, "onnx:colour.onnx"))

    monkeypatch.syspath_prepend(folder / "library")
    edit(folder / "suite.yaml", "names: .*", f"transfer: {{s: {card(folder, 'imported')}}}")
    honest, backwards = transfer(1), transfer(-1)
    assert [r.metrics["attack/transfer_s/large/top1"] for r in (honest, backwards)] == [0, 1]
    assert "is wrong on 12 of 12" in gate(folder, backwards, None, "clean/top1").notes[0]
    with refused("is wrong on 12 of 12", "Name a surrogate that knows these photos"):
        gate(folder, backwards, backwards, "attack/transfer_s/large/top1", "max_drop: 40%")
    assert gate(folder, honest, honest, "attack/transfer_s/large/top1", "max_drop: 40%").passed


def test_a_random_output_is_refused_before_any_attack(folder):
    model = onnx.load(path := folder / "cards/colour.onnx")
    model.graph.node[-1].output[0] = "steady"
    model.graph.node.add(op_type="RandomNormalLike", input=["steady"], output=["noise"])
    model.graph.node.add(op_type="Add", input=["steady", "noise"], output=["logits"])
    onnx.save(model, path)
    with refused("change from one pass to the next", "(clean)"):
        evaluate(card(folder, "onnx:colour.onnx"))


@pytest.mark.slow
def test_every_attack_gives_the_clean_result_at_a_budget_of_zero(folder):
    names = "fgsm, pgd_linf, pgd_l2, pgd_l1, mim_linf, ddn_l2, autoattack_linf, square_linf"
    zero = "{zero: {linf: 0, l2: 0, l1: 0}}"
    surrogate = card(folder, "plain")
    write(
        folder / "suite.yaml",
        f"attack: {{names: [{names}], transfer: {{s: {surrogate}}}, budgets: {zero}}}",
    )
    rows = evaluate(surrogate).predictions.to_pylist()
    assert len(rows) == 12 * 10
    assert len({(row["image"], row["prediction"], row["confidence"]) for row in rows}) == 12


def test_autoattack_on_three_classes_says_that_it_is_reduced(folder):
    edit(folder / "suite.yaml", "fgsm, pgd_linf, square_linf", "autoattack_linf")
    results = evaluate(card(folder, "plain"))
    assert results.metrics["attack/autoattack_linf/large/top1"] == 0
    assert "reduced ensemble" in gate(folder, results, None, "clean/top1").notes[0]


def test_a_bare_onnx_file_gets_square_and_transfer_and_cannot_pass_a_white_box_check(folder):
    surrogate = card(folder, "reordered", classes="blue, green, red")
    edit(surrogate, "size: 32", "size: 48")
    edit(folder / "suite.yaml", ", square_linf]", f"]\n  transfer: {{twin: {surrogate}}}")
    bare, torch_model = evaluate(card(folder, "onnx:colour.onnx")), evaluate(card(folder, "plain"))
    assert {name.split("/")[1] for name in bare.metrics if name[:6] == "attack"} == {
        "square_linf",
        "transfer_twin",
    }
    assert bare.metrics["attack/transfer_twin/large/fool_rate"] == 1
    assert bare.metrics["attack/square_linf/large/top1"] < 0.5

    with refused("could have failed"):  # since the transfer leaves the baseline nothing
        gate(folder, bare, torch_model, "attack/transfer_twin/large/top1", "max_drop: 40%")
    verdict = gate(folder, bare, torch_model, "clean/top1", "max_drop: 40%")
    assert verdict.passed
    assert "black-box attacks ran: square_linf, transfer_twin" in " ".join(verdict.notes)
    assert "square_linf has 100 queries, not 5000" in " ".join(verdict.notes)
    for metric in ("attack/pgd_linf/large/top1", "attack/worst/large/top1", "attack/*/large/top1"):
        with refused("not measured", "no gradients"):
            gate(folder, bare, torch_model, metric)
    with refused("not measured for onnx:colour.onnx"):
        gate(folder, torch_model, bare, "attack/fgsm/large/top1", "max_drop: 10%")


@pytest.mark.parametrize(
    ("source", "classes", "message"),
    [
        ("onnx:colour.onnx", "red, green, blue", "no gradients"),
        ("rounded", "red, green, blue", "zero or misleading"),
        ("misleading", "red, green, blue", "zero or misleading"),
        ("reordered", "red, green, pink", "lacks the model's classes blue"),
    ],
)
@pytest.mark.slow
def test_a_surrogate_that_could_not_attack_is_refused(folder, source, classes, message):
    edit(folder / "suite.yaml", "names: .*", f"transfer: {{s: {card(folder, source, classes)}}}")
    with refused(message):
        evaluate(card(folder, "plain"))


def test_editing_a_factory_is_seen(folder):
    before = evaluate(card(folder, "plain"), only="clean")
    edit(folder / "cards/colours.py", r"\(30 ", "(-30 ")
    after = evaluate(card(folder, "plain"), only="clean")
    assert (before.metrics["clean/top1"], after.metrics["clean/top1"]) == (1, 0)
    assert before.provenance.model.card_sha256 != after.provenance.model.card_sha256


@pytest.mark.parametrize(
    ("source", "classes", "message"),
    [
        ("python:nowhere:make", "red, green, blue", "no module nowhere"),
        ("missing", "red, green, blue", "no attribute 'missing'"),
        ("not_a_model", "red, green, blue", "not a torch module"),
        ("plain", "red, green, blue, pink", "has 4 classes"),
        ("onnx:colour.onnx", "red, green, blue, pink", "its source has 3 outputs"),
        ("onnx:colours.py", "red, green, blue", "not a whole ONNX file"),
    ],
)
def test_a_source_that_cannot_be_used(folder, source, classes, message):
    with refused(message):
        evaluate(card(folder, source, classes), only="clean")


def test_a_foreign_onnx_file_needs_a_card_and_is_judged_byte_for_byte(folder):
    with refused("Give crop, interpolation in a card"):
        evaluate("onnx:cards/colour.onnx")
    model = evaluate(card(folder, "onnx:colour.onnx"), only="clean").provenance.model
    assert model.onnx_sha256 == model.weights_sha256


def test_a_cards_normalisation_goes_in_front_of_a_file_with_a_batch_of_one(folder):
    model = onnx.load(path := folder / "cards/colour.onnx")
    for entry in (model.graph.input[0], model.graph.output[0]):
        entry.type.tensor_type.shape.dim[0].dim_value = 1
    onnx.save(model, path)
    edit(shifted := card(folder, "onnx:colour.onnx"), "crop: 1", "crop: 1, mean: [1, 0, 1]")
    predictions = evaluate(shifted, only="clean").predictions["prediction"]
    assert predictions.to_pylist() == [1] * 12


def test_an_onnx_file_of_another_layout_is_refused(folder):
    model = onnx.load(path := folder / "cards/colour.onnx")
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 32
    onnx.save(model, path)
    with refused("(batch, 3, height, width)"):
        evaluate(card(folder, "onnx:colour.onnx"))


def test_a_final_softmax_neither_hides_from_square_nor_fails_its_check(folder):
    plain, soft = (
        evaluate(card(folder, name), only="attack/square_linf/*") for name in ("plain", "softmax")
    )
    metric = "attack/square_linf/large/top1"
    assert soft.metrics[metric] == plain.metrics[metric] < 0.5
    (finding,) = gate(folder, soft, None, metric).findings
    assert finding.reason is None
