import json
import shutil

import numpy as np
import onnx
import pytest
from PIL import Image

import robustgate
from robustgate import Explanation
from robustgate.diagnosis.halves import split
from robustgate.evaluation.evaluator import Evaluator
from robustgate.evaluation.photo_sets import pull_data
from robustgate.reports.explanation import sentences
from robustgate.spec.run_config import RunConfig
from tests.diagnosis.support import (
    SUITE,
    anonymous,
    coarsened,
    jittered,
    network,
    never,
    node,
    quantised,
    save,
)
from tests.project.support import write_model
from tests.support import COLOURS, edit, refused, write, write_photos


def names(explanation):
    return [part.name for part in explanation.parts]


def accuracy(card, photos):
    return robustgate.evaluate(card, photos, only="clean", device="cpu").metrics["clean/top1"]


def test_a_damaged_layer_is_found_among_harmless_changes(explain, tmp_path, photos):
    found = explain(save(tmp_path, "new", jittered(last_w=never(2))), repair=True)
    assert (found.cause, names(found), found.spread) == ("weights", ["last"], False)
    assert found.parts[0].lower < found.parts[0].recovered == 1 < found.parts[0].upper
    assert found.loss.lost == pytest.approx(1 / 3, abs=0.03)
    assert found.classes[0].name == found.confusions[0].label == "blue"
    assert found.repair.verdict.passed
    assert accuracy(tmp_path / "out/repaired.yaml", photos) == 1
    assert Explanation.read(tmp_path / "out/explanation.json", "") == found
    stored = json.loads((tmp_path / "out/explanation.json").read_text())
    assert stored["parts"][0].keys() >= {"name", "recovered", "lower", "upper"}


@pytest.mark.parametrize(
    ("wrong", "name"),
    [({"channels": "bgr"}, "channels"), ({"mean": [0.1, 0.5, 0.5], "std": [0.25] * 3}, "mean")],
)
def test_a_wrong_key_is_named_and_a_harmless_one_is_not(wrong, name, explain, tmp_path, photos):
    found = explain(save(tmp_path, "new", jittered(), interpolation="box", **wrong), repair=True)
    assert (found.cause, names(found)) == ("preprocessing", [name])
    assert "interpolation: box" in (tmp_path / "out/repaired.yaml").read_text()
    assert accuracy(tmp_path / "out/repaired.yaml", photos) == 1


def test_classes_in_the_wrong_order_are_named(explain, tmp_path):
    found = explain(save(tmp_path, "new", network(), classes=COLOURS[::-1]), repair=True)
    assert (found.cause, names(found), found.repair.share.recovered) == (
        "preprocessing",
        ["classes"],
        1,
    )


def test_several_causes_each_get_their_share(explain, tmp_path):
    proto = jittered(head_b=lambda own: own - [0, 0, 9])
    found = explain(save(tmp_path, "new", proto, mean=[0.5, 0.9, 0.5], std=[0.25] * 3))
    assert sorted(names(found)) == ["head", "mean"]
    assert {own.name for own in found.causes} == {"weights", "preprocessing"}
    assert sum(own.recovered for own in found.causes) == pytest.approx(found.together.recovered)
    assert all(0.3 < own.recovered < 0.7 for own in found.causes)


def test_two_changes_that_cancel_out_are_not_blamed(explain, tmp_path):
    proto = network(stem_w=lambda own: own[:, ::-1].copy(), last_w=never(2))
    found = explain(save(tmp_path, "new", proto, channels="bgr"))
    assert (found.cause, names(found)) == ("weights", ["last"])


def test_a_bad_export_is_named_by_its_node(explain, tmp_path):
    node(proto := jittered(), "last_relu").op_type = "Neg"
    renamed = anonymous(proto)
    found = explain(save(tmp_path, "new", proto), repair=True)
    assert (found.cause, names(found)) == ("graph", [renamed["last_relu"]])
    assert found.repair.verdict.passed


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_coarse_range_is_found_in_the_two_nodes_that_only_help_together(
    form, explain, tmp_path, photos
):
    renamed = anonymous(proto := coarsened(quantised(tmp_path, form=form), "g", "h"))
    found = explain(save(tmp_path, "new", proto), repair=True)
    suffix = "_quant" * (form == "QOperator")
    assert (found.cause, sorted(names(found))) == (
        "quantisation",
        sorted(renamed[own + suffix] for own in ("sum", "last")),
    )
    assert [own.fault for own in found.ranges] == ["too coarse"]
    kinds = [own.change.split()[:2] for own in found.repair.attempts]
    assert kinds == [["keeps", "2"], ["is", "calibrated"], ["is", "calibrated"]]
    assert "calibrated again" in found.repair.change
    assert accuracy(tmp_path / "out/repaired.yaml", photos) == 1
    repaired = onnx.load(tmp_path / "out/repaired.onnx")
    assert [repaired.graph.input[0].name, repaired.graph.output[0].name] == ["images", "logits"]
    assert ("QLinearConv" in {own.op_type for own in repaired.graph.node}) == (form == "QOperator")


def test_a_range_that_clips_is_shown(explain, tmp_path):
    found = explain(save(tmp_path, "new", quantised(tmp_path, ranges={"h": 0.001})))
    (clipping,) = (own for own in found.ranges if own.fault == "clips")
    assert (found.cause, clipping.tensor) == ("quantisation", "h")
    assert clipping.high == pytest.approx(0.001)
    assert clipping.clipped > 0.3


def test_a_network_that_was_trained_again_has_no_part_and_no_repair(explain, tmp_path):
    def shuffled(name):
        """Other channels mean other things, so that no layer fits the baseline's next one."""
        orders = {"stem": (1, 0), "inner": (2, 1), "outer": (1, 2), "last": (3, 1), "head": (0, 3)}
        rows, columns = orders[name[:-2]]
        return lambda own: np.roll(np.roll(own, rows, 0), columns, 1) if own.ndim > 1 else own

    changes = {own.name: shuffled(own.name) for own in network().graph.initializer}
    changes["head_b"] = lambda own: own - [0, 0, 0.3]
    changes["head_w"] = lambda own: np.roll(own * [[1], [1], [0.3]], 3, 1)
    changes["last_w"] = lambda own: np.roll(
        np.roll(own * np.array([1, 1, 0, 1, 1, 1]).reshape(6, 1, 1, 1), 3, 0), 1, 1
    )
    found = explain(save(tmp_path, "new", jittered(**changes)), repair=True)
    assert (found.cause, found.parts, found.spread, found.repair) == ("weights", (), True, None)
    assert "spread over the whole network" in sentences(found)[1]
    assert not (tmp_path / "out/repaired.yaml").exists()


def test_a_harmless_change_has_no_cause_and_takes_no_hybrid(explain, tmp_path):
    found = explain(save(tmp_path, "new", quantised(tmp_path)), only=())
    assert (found.cause, found.parts, found.hybrids) == ("none", (), 0)
    assert "could have been missed" in sentences(found)[2]


def test_the_conditions_that_regressed_are_found(explain, tmp_path):
    """The stem's tints are drowned once the photo is bright."""

    def blinded(own):
        own[0, :, 1, 1] += 0.2
        return own

    proto = jittered(stem_w=blinded)
    suite = write(tmp_path / "bright.yaml", SUITE.replace("[1, 2]", "[4]"))
    found = explain(save(tmp_path, "new", proto), only=(), suite=suite)
    assert [own.name for own in found.scanned] == [
        "clean",
        "corruption/brightness",
        "corruption/contrast",
    ]
    assert (found.conditions, names(found)) == (("corruption/brightness/4",), ["stem"])


def test_unrelated_models_still_show_where_the_loss_lies(explain, tmp_path):
    found = explain(write_model(tmp_path, "new", blue=-1), only=(), repair=True)
    assert (found.cause, found.parts, found.repair) == ("graph", (), None)
    assert "cannot be mixed, since their architectures differ" in sentences(found)[1]
    assert len(found.by_condition) == 5
    assert found.classes[0].name == "blue"
    assert "data:image/jpeg" in (tmp_path / "out/explanation.html").read_text()


def test_a_wrong_key_is_found_even_in_an_unrelated_model(explain, tmp_path):
    edit(card := write_model(tmp_path, "new"), "crop: 1", "crop: 1, channels: bgr")
    found = explain(card, repair=True)
    assert (found.cause, names(found), found.repair.share.recovered) == (
        "preprocessing",
        ["channels"],
        1,
    )


def test_without_labels_it_is_consistency_that_is_explained(explain, tmp_path):
    def blinded(own):
        own[0, :, 1, 1] += 0.2
        return own

    suite = write(tmp_path / "bright.yaml", SUITE.replace("[1, 2]", "[4]"))
    card = save(tmp_path, "new", jittered(stem_w=blinded))
    found = explain(card, only=(), suite=suite, unlabelled=True)
    assert (found.score, names(found)) == ("consistency", ["stem"])
    with refused("clean photos give none"):
        explain(card, unlabelled=True)


@pytest.mark.parametrize("unlabelled", [False, True])
def test_clean_photos_are_known_under_robustarts_protocol(unlabelled, explain, tmp_path):
    suite = write(tmp_path / "theirs.yaml", f"protocol: robustart\n{SUITE}")
    card = save(tmp_path, "new", jittered(last_w=never(2)))
    found = explain(card, only=(), suite=suite, unlabelled=unlabelled)
    assert ("clean" in found.conditions) == (not unlabelled)
    assert names(found) == ([] if unlabelled else ["last"])


def test_a_class_that_only_one_model_has_is_pointed_out(explain, tmp_path):
    proto = network(head_w=lambda own: own[[0, 1, 2, 2]], head_b=lambda own: np.r_[own, 0.1])
    proto.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 4
    found = explain(save(tmp_path, "new", proto, classes=[*COLOURS, "navy"]))
    assert any("Only one of the two models has navy" in note for note in found.notes)
    assert (found.confusions[0].label, found.confusions[0].prediction) == ("blue", "navy")


def test_a_repair_with_another_output_than_the_users_file_says_so(explain, tmp_path):
    proto = jittered(last_w=never(2))
    proto.graph.node.append(onnx.helper.make_node("Cast", ["logits"], ["half"], to=10))
    proto.graph.output[0].name, proto.graph.output[0].type.tensor_type.elem_type = "half", 10
    found = explain(save(tmp_path, "new", proto), repair=True)
    (output,) = onnx.load(tmp_path / "out/repaired.onnx").graph.output
    assert any(f"The repair's output is {output.name}" in note for note in found.notes)


def test_a_hybrid_that_cannot_run_does_not_end_the_search(explain, tmp_path):
    """The candidate's pooling only fits its own size."""
    proto = jittered(last_w=never(2))
    pool = onnx.helper.make_node(
        "AveragePool", ["j"], ["k"], "mean", kernel_shape=[4, 4], strides=[4, 4]
    )
    node(proto, "mean").CopyFrom(pool)
    baseline = network()
    for dimension in proto.graph.input[0].type.tensor_type.shape.dim[2:]:
        dimension.dim_value = 8
    found = explain(save(tmp_path, "new", proto, size=8), save(tmp_path, "old", baseline))
    assert "cannot be run as one" in found.unmixable
    assert "1 hybrid could not be run" in found.notes[0]


def test_no_photo_is_in_both_halves_nor_is_its_near_duplicate(tmp_path):
    write_photos(tmp_path, per_class=20)
    for path in sorted(tmp_path.glob("*/*.jpg")):
        Image.open(path).save(path.with_name(f"{path.stem}-again.jpg"), quality=80)
    data = pull_data(str(tmp_path), (), RunConfig())
    groups = data.manifest.groups
    halves = [[groups.get(own.path, own.path) for own in h.manifest.photos] for h in split(data)]
    assert len(groups) > 80
    assert set(halves[0]).isdisjoint(halves[1])
    assert sum(map(len, halves)) == 120
    assert all({path.split("/")[0] for path in half} == set(COLOURS) for half in halves)


def test_the_search_never_sees_the_photos_that_the_figures_and_the_verdict_rest_on(
    explain, tmp_path, photos, monkeypatch
):
    shutil.copytree(photos, tmp_path / "grouped")
    paths = sorted(path.relative_to(photos).as_posix() for path in photos.glob("*/*.jpg"))
    groups = {path: f"g{number // 2}" for number, path in enumerate(paths)}
    lines = [f"{path},{path.split('/')[0]},{groups[path]}" for path in paths]
    labels = write(tmp_path / "grouped/labels.csv", "\n".join(["path,label,group", *lines]))
    calls, measure = [], Evaluator.measure

    def noting(self, cells, **options):
        if any(role.startswith("hybrid") for role in cells) or len(self.data.manifest.photos) < 120:
            calls.append({groups[cell.image.name] for own in cells.values() for cell in own})
        return measure(self, cells, **options)

    monkeypatch.setattr(Evaluator, "measure", noting)
    found = explain(save(tmp_path, "new", jittered(last_w=never(2))), data=labels, repair=True)
    searched = {
        groups[own.path]
        for own in split(pull_data(str(labels), (), RunConfig()))[0].manifest.photos
    }
    sides = [
        "search" if own <= searched else "held out" if own.isdisjoint(searched) else "both"
        for own in calls
        if own
    ]
    assert (sides[0], sides[-1], set(sides)) == ("search", "held out", {"search", "held out"})
    assert (found.loss.images, found.held_out_images, found.repair.verdict.images) == (30, 60, 60)


def test_a_second_run_takes_its_rows_from_the_cache(explain, tmp_path, passes):
    card = save(tmp_path, "new", jittered(seed=7, last_w=never(1)))
    first = explain(card)
    assert sum(passes) > 0
    passes.clear()
    assert (explain(card), passes) == (first, [])


@pytest.mark.parametrize("budget", [1000, 1500, 3000])
def test_the_budget_is_kept(budget, explain, tmp_path, passes):
    card = save(tmp_path, "new", coarsened(quantised(tmp_path, jittered(seed=budget)), "h"))
    found = explain(card, budget=budget, repair=True)
    assert sum(passes) <= found.passes <= budget
    assert found.cause == "quantisation"


def test_a_budget_that_is_too_small_says_what_would_do(explain, tmp_path):
    card = save(tmp_path, "new", jittered(last_w=never(2)))
    with refused("A budget of 50 passes is too small") as caught:
        explain(card, budget=50)
    found = explain(card, budget=int(str(caught.value).split()[-1].strip(".").replace(",", "")))
    assert found.loss.images >= 20
    assert f"The budget left {60 - found.loss.images} held-out photos" in found.notes[0]


def test_too_few_photos_are_refused(explain, tmp_path):
    with refused("too few photos", "30", "40 or more"):
        explain(save(tmp_path, "new", network()), images=30)


def test_a_repair_needs_a_folder(explain, tmp_path):
    with refused("Give `out`"):
        explain(save(tmp_path, "new", network()), repair=True, out=None)


@pytest.mark.parametrize(
    "name", ["repaired.yaml", "repaired.onnx", "explanation.json", "explanation.html"]
)
def test_a_file_of_the_users_is_never_replaced(name, explain, tmp_path, passes):
    mine = write(tmp_path / "out" / name, "source: timm:mine")
    with refused(name, "would be lost"):
        explain(save(tmp_path, "new", jittered(last_w=never(2))), repair=True)
    assert (mine.read_text(), passes) == ("source: timm:mine", [])


def test_an_earlier_repair_is_replaced_only_while_it_is_unchanged_and_unused(explain, tmp_path):
    card, repaired = (
        save(tmp_path, "new", jittered(last_w=never(2))),
        tmp_path / "out/repaired.yaml",
    )
    assert explain(card, repair=True) == explain(card, repair=True)
    assert "is from an earlier run" in explain(card).notes[-1]
    with refused("is being explained", "another --out"):
        explain(repaired, repair=True)
    edit(repaired, "classifier", "mine")
    with refused("repaired.yaml", "would be lost"):
        explain(card, repair=True)
    assert "mine" in repaired.read_text()
