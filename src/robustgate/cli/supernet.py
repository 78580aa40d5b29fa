"""`robustgate supernet`: architecture search with shared weights."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from robustgate.cli.exits import command
from robustgate.cli.training_options import DeviceOption, NoMlflow, Out, Workers

app = Typer(
    help="Train a supernet, and compare the networks in it.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

MovedRecipe = Annotated[
    Path | None, Option("--recipe", metavar="FILE", help="The run's recipe, if it has moved.")
]


@app.command()
def train(
    recipe: Annotated[Path, Argument(metavar="RECIPE", help="A recipe with a supernet.")],
    out: Out = None,
    device: DeviceOption = "auto",
    workers: Workers = None,
    no_mlflow: NoMlflow = False,
) -> None:
    """Train all the networks of a space at once, with shared weights.

    The same command resumes a run that was stopped.

    \b
    Example:
      robustgate supernet train supernet.yaml
    """
    with command():
        from robustgate.project import supernets, training
        from robustgate.project.project import Project

        space, out = supernets.load_recipe(recipe)[1], out or Path("runs", recipe.stem)
        if training.train(
            Project(), recipe, out, device=device, workers=workers, mlflow=not no_mlflow
        ):
            print(f"Wrote {out}, a supernet of {space.networks:,} networks.")


@app.command()
def sample(
    run: Annotated[Path, Argument(metavar="RUN_DIR", help="What supernet train wrote.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where to write the report.")],
    count: Annotated[int, Option(help="How many different networks to draw.")] = 1200,
    suite: Annotated[str, Option(metavar="NAME|FILE", help="What to measure each under.")] = "pr",
    data: Annotated[
        list[str] | None,
        Option(
            metavar="SOURCE",
            help="Photos to rank on. A second --data names those to measure the best on again; "
            "without it, the first is split.  [default: the recipe's held_out]",
        ),
    ] = None,
    images: Annotated[
        int | None, Option(min=1, help="The most photos for each of the two.  [default: all]")
    ] = None,
    batch_norm_images: Annotated[
        int, Option(min=2, help="Training photos to estimate each network's batch norms on.")
    ] = 4096,
    seed: Annotated[int, Option(min=0, help="Decides the networks, the photos and the noise.")] = 0,
    device: DeviceOption = "auto",
    recipe: MovedRecipe = None,
) -> None:
    """Measure networks drawn from a supernet, and report what makes them robust.

    The same command resumes from what the cache holds.

    \b
    Example:
      robustgate supernet sample runs/supernet --count 1200 --out runs/sample
    """
    with command():
        from robustgate.project import supernets
        from robustgate.reports.supernet import render_markdown
        from robustgate.spec.run_config import RunConfig

        findings = supernets.sample(
            supernets.open_run(run, recipe),
            out,
            RunConfig(images=images, seed=seed, device=device),
            count=count,
            suite=suite,
            data=data or (),
            batch_norm_images=batch_norm_images,
        )
        print(f"{render_markdown(findings)}\nWrote {out / 'supernet.html'}")


@app.command()
def cut(
    sample: Annotated[Path, Argument(metavar="SAMPLE_DIR", help="What supernet sample wrote.")],
    network: Annotated[int, Argument(metavar="NUMBER", help="A network's number in its report.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where to write its card and weights.")],
    device: DeviceOption = "auto",
    recipe: MovedRecipe = None,
) -> None:
    """Write a sampled network as a card, to evaluate, gate or train further.

    \b
    Example:
      robustgate supernet cut runs/sample 417 --out registry/searched
    """
    with command():
        from robustgate.project import supernets

        print(f"Wrote {supernets.cut(sample, network, out, device=device, recipe=recipe)}")
