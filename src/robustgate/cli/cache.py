"""`robustgate cache`: its size, and pruning it."""

from typing import Annotated

from typer import Option, Typer

from robustgate.cli.exits import command
from robustgate.errors import counted

app = Typer(help="Show or prune the cache.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def show() -> None:
    """Show where the cache is, what is in it, and its limit.

    \b
    Example:
      robustgate cache show
    """
    with command():
        from robustgate.storage.cache.entries import KINDS, list_entries
        from robustgate.storage.cache.sizes import LIMIT, cache_limit, show_size
        from robustgate.storage.files import cache_home

        home, limit = cache_home().absolute(), cache_limit()
        entries = list_entries(home)
        print(home)
        for kind, meaning in KINDS.items():
            if sizes := [entry.size for entry in entries if entry.kind == kind]:
                print(f"  {kind:<10}{show_size(sum(sizes)):>9}  {meaning}")
        allowed = "with no limit" if limit is None else f"of {show_size(limit)}"
        print(f"  {'total':<10}{show_size(sum(e.size for e in entries)):>9}  {allowed} ({LIMIT})")


@app.command()
def prune(
    to: Annotated[
        str | None, Option(metavar="SIZE", help="Such as 5GB, or 0.  [default: the limit]")
    ] = None,
) -> None:
    """Remove the least recently used entries, but none that a running job uses.

    \b
    Examples:
      robustgate cache prune
      robustgate cache prune --to 5GB
    """
    with command():
        from robustgate.storage.cache import pruning
        from robustgate.storage.cache.sizes import cache_limit, parse_size, show_size
        from robustgate.storage.files import cache_home

        limit = cache_limit() if to is None else parse_size(to, "--to")
        items, freed, left = pruning.prune(cache_home().absolute(), limit)
        why = ", which running jobs may need" if limit is not None and left > limit else ""
        print(
            f"Removed {counted(items, 'item')}, {show_size(freed)}. {show_size(left)} is left{why}."
        )
