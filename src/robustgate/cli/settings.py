"""An option for each setting of `RunConfig`."""

from functools import cached_property
from inspect import Parameter, Signature
from typing import Any, Literal, get_args, get_origin

from typer import CallbackParam, Context, Option, Typer
from typer.core import TyperCommand
from typer.main import get_command

SETTINGS = "robustgate.settings"  # where a command's context keeps those that were given


class CommandWithSettings(TyperCommand):
    """The options are made on first use, so that other commands start without pydantic."""

    def get_params(self, ctx: Any) -> list[Any]:
        params = super().get_params(ctx)
        return [*params[: len(self.params)], *self._options, *params[len(self.params) :]]

    @cached_property
    def _options(self) -> list[Any]:
        from robustgate.spec.run_config import RunConfig

        def command() -> None:
            """Typer makes options only from a function's signature."""

        parameters = [_parameter(name, field) for name, field in RunConfig.model_fields.items()]
        command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        scratch = Typer(add_completion=False, rich_markup_mode=None)
        scratch.command()(command)
        return list(get_command(scratch).params)


def _parameter(name: str, field: Any) -> Parameter:
    is_flag = field.annotation is bool
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    default = "" if is_flag or field.default is None else f"  [default: {field.default}]"
    option = Option(
        False if is_flag else None,
        f"--{name.replace('_', '-')}",
        metavar="|".join(choices) or name.upper(),
        help=f"{field.description}{default}",
        expose_value=False,
        callback=_keep,
    )
    kind = bool if is_flag else str
    return Parameter(name, Parameter.KEYWORD_ONLY, default=option, annotation=kind)


def _keep(context: Context, option: CallbackParam, value: str | bool | None) -> None:
    """As typed. `RunConfig` then reads it as it would read `params.yaml`."""
    if value not in (None, False):
        context.meta.setdefault(SETTINGS, {})[option.name] = value
