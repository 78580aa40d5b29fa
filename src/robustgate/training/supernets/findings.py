"""From a sample of networks to its findings: measure them all, then the best on other photos."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean

from robustgate.errors import counted
from robustgate.evaluation.photo_sets import EvaluationData
from robustgate.gates.ranking import Place, rank
from robustgate.reports.supernet import Chosen, Findings, Front, Network
from robustgate.results.chance import is_at_chance
from robustgate.results.departures import departures
from robustgate.results.metrics import lower_is_better
from robustgate.results.results import Results
from robustgate.spec.supernets import Architecture, Sample, Space
from robustgate.training.supernets.effects import FEWEST_NETWORKS, Scored, effects, observations

Measure = Callable[[Mapping[int, Architecture], EvaluationData], Iterator[tuple[int, Results]]]
Places = Mapping[int, Mapping[str, Place | None]]  # by network and metric

# So many of the first networks drawn are measured again too. No score chose them, so they show how
# much of a change is due to the other photos being easier or harder. Any that are on a front stay
# in, since the rest alone would have been chosen for bad luck.
_AT_RANDOM = 30


def investigate(
    sample: Sample,
    space: Space,
    measure: Measure,
    ranking: EvaluationData,
    other: EvaluationData,
) -> Findings:
    drawn = dict(enumerate(space.draw(sample.count, sample.seed), start=1))
    scored, best = _score(drawn, measure(drawn, ranking))
    networks = [own.network for own in scored]
    photos = {metric: len(scores) for own in scored for metric, scores in own.photos.items()}
    fronts = {metric: front(networks, metric) for metric in photos}

    at_random = networks[:_AT_RANDOM]
    again = {n.number: n.architecture for own in (at_random, *fronts.values()) for n in own}
    places = {
        number: {metric: rank([results], metric)[0] for metric in photos}
        for number, results in measure(again, other)
    }
    return Findings(
        sample=sample,
        space=space,
        setting=_setting(sample, best, other),
        photos=photos,
        networks=networks,
        effects=[own for m in photos for own in effects(scored, m, observations(best, m))],
        fronts={m: _measured_again(own, at_random, m, places) for m, own in fronts.items()},
        notes=list(_notes(scored, best)),
    )


def _score(
    drawn: Mapping[int, Architecture], measured: Iterator[tuple[int, Results]]
) -> tuple[list[Scored], Results]:
    """In the order of `drawn`. Only the most accurate network's results are kept whole."""
    scored, best, most = {}, None, -1.0
    for number, results in measured:
        scored[number] = Scored.of(number, drawn[number], results)
        if (accuracy := scored[number].network.scores["clean/top1"]) > most:
            best, most = results, accuracy
    assert best is not None
    return [scored[number] for number in drawn], best


def front(networks: Sequence[Network], metric: str) -> list[Network]:
    """Those that score better than every network with no more FLOPs, from the cheapest up."""
    sign, best, found = -1 if lower_is_better(metric) else 1, -math.inf, []
    measured = (network for network in networks if metric in network.scores)
    for network in sorted(measured, key=lambda n: (n.flops, -sign * n.scores[metric], n.number)):
        if (score := sign * network.scores[metric]) > best:
            best = score
            found.append(network)
    return found


def _measured_again(
    chosen: Sequence[Network], at_random: Sequence[Network], metric: str, places: Places
) -> Front:
    def change(networks: Sequence[Network]) -> float | None:
        pairs = ((n.scores.get(metric), places[n.number][metric]) for n in networks)
        changes = [again.value - first for first, again in pairs if again and first is not None]
        return fmean(changes) if changes else None

    rows = [Chosen(network, places[network.number][metric]) for network in chosen]
    return Front(rows, change(chosen), change(at_random))


def _setting(sample: Sample, results: Results, other: EvaluationData) -> str:
    made, others = results.provenance, counted(len(other.manifest.photos), "other photo")
    return (
        f"Ranked on {counted(made.data.images, 'photo')} from {made.data.source}, with the suite "
        f"{made.suite} and seed {made.seed}. The fronts were measured again on {others} from "
        f"{other.manifest.source}. Each network's batch norms were estimated on "
        f"{counted(sample.batch_norm_images, 'training photo')}."
    )


def _notes(scored: Sequence[Scored], best: Results) -> Iterator[str]:
    if is_at_chance(best):
        yield "WARNING: even the best network is at chance on clean photos. Train for longer."
    if len(scored) < FEWEST_NETWORKS:
        yield f"There are no effects, since those need {FEWEST_NETWORKS} networks or more."
    if masked := sum(own.masks_gradients for own in scored):
        yield f"Attack scores are left out for {counted(masked, 'network')} with masked gradients."
    yield from departures(best.provenance)
