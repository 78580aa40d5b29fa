"""An explanation in three sentences, and as a page."""

from pathlib import Path

from robustgate.diagnosis.explanation import Explanation, Loss, Share
from robustgate.diagnosis.shares import LEAST_LOSS
from robustgate.errors import counted, listing
from robustgate.reports import wording
from robustgate.reports.pages import render_page
from robustgate.results.gallery import Gallery
from robustgate.safe_text import printable
from robustgate.storage.files import write_text
from robustgate.storage.ownership import remove_own

JSON, HTML = "explanation.json", "explanation.html"

_CAUSES = {
    "preprocessing": "preprocessing",
    "weights": "the weights",
    "quantisation": "quantisation",
    "graph": "the graph",
}
_MOST_NAMED = 8


def write_explanation(explanation: Explanation, folder: Path, gallery: Gallery = ()) -> None:
    page = render_page(
        "explanation.html.jinja",
        explanation=explanation,
        gallery=gallery,
        headline=headline(explanation),
        sentences=sentences(explanation),
        share=share,
        wording=wording,
    )
    write_text(folder / HTML, page)
    explanation.write(folder / JSON)


def remove_explanation(folder: Path) -> None:
    """Refuses a folder in which a file of the user's has one of the two names."""
    remove_own([folder / JSON, folder / HTML])


def headline(explanation: Explanation) -> str:
    if explanation.cause == "none":
        return "No loss was shown"
    if not explanation.causes:
        return "The loss is real, but no part can be named"
    return f"The cause is {_CAUSES[explanation.cause]}"


def sentences(explanation: Explanation) -> list[str]:
    """What was lost, why, and what to do."""
    return [printable(say(explanation)) for say in (_loss, _cause, _remedy)]


def share(own: Share) -> str:
    return f"{own.recovered:z.0%} ({own.lower:z.0%} to {own.upper:z.0%})"


def _loss(explanation: Explanation) -> str:
    loss = explanation.loss
    place = "On clean photos" if loss.name == "clean" else f"Under {loss.name}"
    return (
        f"{place}, the {explanation.score} of {explanation.candidate.title} is "
        f"{loss.candidate:.1%} against {loss.baseline:.1%} for {explanation.baseline.title}, a "
        f"change of {-loss.lost * 100:+z.1f} points ({_bounds(loss)}) on "
        f"{counted(explanation.held_out_images, 'held-out photo')}."
    )


def _bounds(loss: Loss) -> str:
    return f"{-loss.upper * 100:+z.1f} to {-loss.lower * 100:+z.1f}"


def _cause(explanation: Explanation) -> str:
    if explanation.cause == "none" and explanation.loss.lost >= LEAST_LOSS:
        return "These photos are too few to show that this loss is real, so no cause is named."
    if explanation.cause == "none":
        return "That shows no real loss, so no cause is named."
    if explanation.unmixable and not explanation.parts:
        return (
            f"The two models cannot be mixed, since {explanation.unmixable}, so no part is named."
        )
    if not explanation.causes:
        return "No hybrid of the two models was shown to recover it, so no part is named."
    causes = _CAUSES[explanation.cause]
    if len(explanation.causes) > 1:
        shares = (f"{_CAUSES[own.name]} for {own.recovered:z.0%}" for own in explanation.causes)
        causes = " and ".join(shares)
    if explanation.together is None and explanation.spread:
        retrained = ", as after retraining" * (explanation.cause == "weights")
        return (
            f"The cause is {causes}, but the loss is spread over the whole network{retrained}, "
            "so no part is named."
        )
    if explanation.together is None:
        return f"The cause is {causes}, but the budget ran out before any part was found."
    rest = "; the rest is spread over the whole network" * explanation.spread
    if explanation.unmixable:
        rest = f"; the networks cannot be mixed, since {explanation.unmixable}"
    return (
        f"The cause is {causes}: taking {_parts(explanation)} from the baseline recovers "
        f"{share(explanation.together)} of the loss{rest}."
    )


def _parts(explanation: Explanation) -> str:
    first, *others = explanation.parts
    if not others:
        return f"{first.name} ({first.detail})"
    names = [
        name
        for part in explanation.parts
        for name in (part.members if part.cause == "quantisation" else [part.name])
    ]
    return f"{listing(names, _MOST_NAMED)} together"


def _remedy(explanation: Explanation) -> str:
    if repair := explanation.repair:
        return (
            f"{repair.card} {repair.change}; it is {repair.size:.2f} times as large, and recovers "
            f"{share(repair.share)}."
        )
    if explanation.cause == "none":
        missed = max(explanation.loss.upper, 0) * 100
        return (
            f"A loss of up to {missed:.1f} points could have been missed; more photos narrow that."
        )
    if explanation.parts or (explanation.spread and explanation.cause == "quantisation"):
        return "Add --repair to write that change as a card, and to have it judged."
    if explanation.spread and explanation.cause == "weights":
        return (
            "If it was only retrained, robustgate calibrate writes a policy that allows for that."
        )
    return "The page shows the conditions, classes and photos in which the loss lies."
