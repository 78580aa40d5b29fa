"""`robustgate`: the commands that people type."""

import os
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Context, Option, Typer

from robustgate.cli import cache, explain, init, registry, stage, study, supernet
from robustgate.cli.exits import command, conclude
from robustgate.cli.settings import SETTINGS, CommandWithSettings
from robustgate.cli.startup import put_off_pandas

app = Typer(
    help="A model registry and CI robustness gate for image classifiers.",
    epilog="Exit codes: 0 done or passed, 1 regressed, 2 could not judge, 3 inconclusive.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.add_typer(init.app)
app.add_typer(explain.app)
app.add_typer(registry.app)
app.add_typer(study.app)
app.add_typer(supernet.app, name="supernet")
app.add_typer(cache.app, name="cache")
app.add_typer(stage.app)

NoGallery = Annotated[bool, Option("--no-gallery", help="Leave the HTML report's gallery out.")]


@app.command(cls=CommandWithSettings)
def evaluate(
    context: Context,
    model: Annotated[
        str, Argument(metavar="MODEL", help="A card's path, or a source such as timm:resnet18.")
    ],
    data: Annotated[
        str, Option(metavar="SOURCE", help="A folder of class folders, 'sample', or a named set.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="Where to write the results.")],
    suite: Annotated[str, Option(metavar="NAME|FILE", help="smoke, pr, full or a file.")] = "pr",
    only: Annotated[
        list[str] | None, Option(metavar="GLOB", help="Keep matching conditions. Repeatable.")
    ] = None,
    no_cache: Annotated[
        bool, Option("--no-cache", help="Neither reuse nor keep exports and rows.")
    ] = False,
) -> None:
    """Measure one model under a suite's conditions.

    \b
    Example:
      robustgate evaluate timm:resnet18.a1_in1k --data sample --suite smoke --out r18
    """
    with command():
        put_off_pandas()
        from robustgate import api
        from robustgate.reports.terminal import print_results

        results = api.evaluate(
            model,
            data,
            out=out,
            suite=suite,
            only=only or (),
            cache=not no_cache,
            **context.meta.get(SETTINGS, {}),
        )
        print_results(results)


@app.command()
def gate(
    candidate: Annotated[Path, Argument(metavar="CANDIDATE_DIR", help="The candidate's results.")],
    policy: Annotated[Path, Option(metavar="FILE", help="The policy to apply.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where to write the verdict and reports.")],
    baseline: Annotated[
        Path | None, Argument(metavar="[BASELINE_DIR]", help="The baseline's results.")
    ] = None,
    anchor: Annotated[
        Path | None, Option(metavar="DIR", help="The results of the policy's anchor.")
    ] = None,
    no_gallery: NoGallery = False,
    share_photos: Annotated[
        bool, Option("--share-photos", help="Show the gallery's photos even in CI.")
    ] = False,
) -> None:
    """Judge a candidate's results against a baseline's.

    \b
    Example:
      robustgate gate r50 r18 --policy gates/sample.yaml --out verdict
    """
    with command():
        from robustgate import api

        photos = {"gallery": not no_gallery, "share_photos": share_photos}
        conclude(api.gate(candidate, baseline, policy, anchor=anchor, out=out, **photos))


@app.command()
def check(
    base_ref: Annotated[
        str | None,
        Option(metavar="REF", help="Take the baseline, policy, suite, data and seed from here."),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where the reports go.  [default: outputs/check]")
    ] = None,
    budget: Annotated[
        int | None,
        Option(metavar="PASSES", min=1, help="The most forward passes.  [default: params.yaml's]"),
    ] = None,
    params: Annotated[
        Path | None, Option(metavar="FILE", help="Read this in place of params.yaml.")
    ] = None,
    executor: Annotated[
        Literal["local", "ray"] | None, Option(help="Where to measure.  [default: params.yaml's]")
    ] = None,
    no_gallery: NoGallery = False,
) -> None:
    """Judge params.yaml's candidate against its baseline, stopping once decided.

    \b
    Examples, from the project's root:
      robustgate check
      robustgate check --base-ref origin/main
    """
    with command():
        from robustgate.project.check import check
        from robustgate.project.project import Project

        given = {"executor": executor, "budget": budget, "gallery": False if no_gallery else None}
        overrides = {key: value for key, value in given.items() if value is not None}
        project = Project(
            overrides=overrides, chosen_params=params and Path(os.path.relpath(params))
        )
        conclude(check(project, out or project.outputs / "check", base_ref=base_ref), out)


@app.command()
def pull(
    others: Annotated[
        list[Path] | None,
        Argument(metavar="[PATH]...", help="More, such as files that a factory reads."),
    ] = None,
) -> None:
    """Fetch from DVC's remote the weights and photos that the gate reads, and nothing else.

    \b
    Example, from the project's root:
      robustgate pull
    """
    with command():
        from robustgate.project.project import Project
        from robustgate.project.pulling import pull

        pulled = [f"pulled {path.as_posix()}" for path in pull(Project(), others or ())]
        print("\n".join(pulled) or "Nothing that the gate reads is missing.")


@app.command()
def calibrate(
    folders: Annotated[
        list[Path], Argument(metavar="RESULTS_DIR...", help="Of equally good models: two or more.")
    ],
    out: Annotated[Path, Option(metavar="POLICY", help="The policy to write.")],
) -> None:
    """Write a policy that allows for how much equally good models differ.

    \b
    Example:
      robustgate calibrate results/seed* --out gates/retrained.yaml
    """
    with command():
        from robustgate.gates.calibration import calibrate

        print("\n".join(calibrate(folders, out)))


@app.command()
def announce(
    folder: Annotated[Path, Argument(metavar="DIR", help="Where the reports are.")],
    comment: Annotated[
        bool, Option("--comment", help="Also keep one comment on the pull request up to date.")
    ] = False,
    key: Annotated[str, Option(help="Tells apart the comments of several gates.")] = "",
) -> None:
    """In GitHub Actions, write a verdict to the job's summary and outputs.

    \b
    Example:
      robustgate announce outputs/gate
    """
    with command():
        from robustgate.reports import github

        github.announce(folder, comment=comment, key=key)


@app.command()
def sheet(
    photo: Annotated[Path, Argument(metavar="PHOTO", help="Any photo of yours.")],
    out: Annotated[Path, Option(metavar="FILE", help="The image to write.")] = Path("sheet.png"),
    seed: Annotated[int, Option(help="Decides the noise.")] = 0,
) -> None:
    """Draw a contact sheet of every corruption and sequence.

    \b
    Example:
      robustgate sheet cat.jpg --out sheet.png
    """
    with command():
        from robustgate.noise.contact_sheet import draw_sheet

        draw_sheet(photo, out, seed)
        print(f"Wrote {out}")
