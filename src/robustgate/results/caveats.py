"""What a reader must know before trusting a set of results."""

from collections.abc import Iterator

import pyarrow.compute as pc

from robustgate.errors import counted, listing
from robustgate.results.chance import is_at_chance
from robustgate.results.constant_answers import constant_answers
from robustgate.results.departures import departures
from robustgate.results.masking import masking_findings, weak_surrogates
from robustgate.results.results import Results


def caveats(results: Results) -> list[str]:
    notes = [_at_chance(results), _sample(results), _narrowed(results), _duplicates(results)]
    notes.append(_grouped(results))
    masking = [
        f"WARNING: {results.provenance.model.title} masks its gradients: {finding}."
        for finding in masking_findings(results)
    ]
    return [
        *masking,
        *filter(None, notes),
        *_skipped(results),
        *(f"{why}." for why in weak_surrogates(results).values()),
        *_undecoded(results),
        *_unanswered(results),
        *departures(results.provenance),
    ]


def _at_chance(results: Results) -> str | None:
    if not is_at_chance(results):
        return None
    model, accuracy = results.provenance.model, results.metrics["clean/top1"]
    return (
        f"WARNING: {model.title} is at chance on clean photos ({accuracy:.1%}). Check that the "
        "card lists its classes in the model's order, that its preprocessing is the one used in "
        "training, and that the weights are the trained ones."
    )


def _sample(results: Results) -> str | None:
    data = results.provenance.data
    if data.source != "sample":
        return None
    return (
        f"These are {counted(data.images, 'sample photo')}: they prove the set-up and little "
        "else. To judge a model, set data to a folder of 1,000 or more of your own photos, with "
        "a subfolder for each class, and use the pr suite and a policy with margins "
        "(gates/pr.yaml)."
    )


def _narrowed(results: Results) -> str | None:
    if not (only := results.provenance.only):
        return None
    return f"Only {listing(only)} ran, so means and worst cases cover those conditions alone."


def _duplicates(results: Results) -> str | None:
    sets = (results.provenance.data, *results.provenance.sets.values())
    if not (duplicates := [duplicate for data in sets for duplicate in data.duplicates]):
        return None
    pairs = [f"{duplicate.path} = {duplicate.of}" for duplicate in duplicates]
    return f"Left out {counted(len(pairs), 'duplicate photo')}: {listing(pairs)}."


def _grouped(results: Results) -> str | None:
    data = results.provenance.data
    if not data.groups:
        return None
    photo, other = next((photo, other) for photo, other in data.groups.items() if photo != other)
    return (
        f"{counted(data.images, 'photo')} count as {counted(data.observations, 'observation')} in "
        f"a margin, since some are near-duplicates or share a group, such as {photo} and {other}. "
        "A `group` column in a label file says otherwise."
    )


def _skipped(results: Results) -> Iterator[str]:
    sets = (results.provenance.data, *results.provenance.sets.values())
    for data in sets:
        if named := [f"{file.path} ({file.fault})" for file in data.skipped]:
            yield (
                f"Skipped {counted(len(named), 'unreadable file')} in {data.source}, for every "
                f"model alike: {listing(named)}."
            )


def _undecoded(results: Results) -> list[str]:
    failed = results.predictions.filter(pc.field("confidence").is_null())
    groups = failed.group_by("condition", use_threads=False).aggregate([("image", "list")])
    return [
        f"{group['condition']} could not read {counted(len(group['image_list']), 'photo')}, "
        f"counted as wrong: {listing(group['image_list'])}."
        for group in groups.to_pylist()
    ]


def _unanswered(results: Results) -> Iterator[str]:
    if fault := constant_answers(results):
        yield f"WARNING: {fault}"
    tied = results.predictions.filter(
        pc.field("prediction").is_null() & pc.field("confidence").is_valid()
    )
    if len(tied):
        yield (
            f"The best logits of {results.provenance.model.title} are tied on {len(tied):,} of "
            f"{counted(len(results.predictions), 'image')}, first on {tied['image'][0]} "
            f"({tied['condition'][0]}). A tie counts as a wrong answer."
        )
