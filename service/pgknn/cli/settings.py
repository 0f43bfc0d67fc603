"""An option for each field of `pgknn.Settings`, for every verb that takes them."""

import functools
import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass, fields
from typing import Annotated, Any, get_args

import typer

import pgknn
from pgknn.cli.options import column_list, parse_json_object, parse_list, parse_number, parse_ranges

Verb = Callable[..., None]


def _parse_weights(text: str) -> Any:
    """A word such as `balanced`, pairs such as `good=1,bad=5`, or a JSON object."""
    if text.startswith("{"):
        return parse_json_object(text)
    if "=" not in text:
        return text
    pairs = (item.rpartition("=") for item in parse_list([text]) or ())
    return {name: parse_number(weight) for name, _, weight in pairs}


@dataclass(frozen=True)
class Syntax:
    """How a setting's value is written on the command line."""

    metavar: str = "NAME"
    parse: Callable[[str], Any] = str
    example: str = ""


SETTINGS = {field.name: field for field in fields(pgknn.Settings)}
SYNTAX = {  # of the settings that are not a choice among names
    "k": Syntax("N", parse_number),
    "p": Syntax("N", parse_number),
    "class_weight": Syntax("WEIGHTS", _parse_weights, "none, balanced, or such as good=1,bad=5."),
    "feature_weights": Syntax("WEIGHTS", _parse_weights, "none, learned, or such as age=2,sex=0.5."),
    "memory_limit": Syntax("SIZE", str, "Such as 500MB."),
}
FEATURES = inspect.Parameter(
    "features",
    inspect.Parameter.KEYWORD_ONLY,
    default=None,
    annotation=Annotated[
        list[str] | None, column_list("--features", "Compare only these. The rows need no others.")
    ],
)


def with_settings(
    title: str = "Settings, for this call only",
    *,
    lists: Collection[str] = (),
    without: Collection[str] = (),
    features: bool = False,
) -> Callable[[Verb], Verb]:
    """Replace a verb's `settings` parameter by an option for each setting. It gets those that were given.

    The settings named in `lists` take several values. With `features` it also takes --features among them.
    """
    offered = [name for name in SETTINGS if name not in without]

    def extend(verb: Verb) -> Verb:
        @functools.wraps(verb)
        def extended(**given: Any) -> None:
            texts = {name: given.pop(name) for name in offered}
            settings = {name: _parse(name, text) for name, text in texts.items() if text is not None}
            if features and (compared := parse_list(given.pop("features"))) is not None:
                settings["features"] = compared
            verb(**given, settings=settings)

        own = [each for each in inspect.signature(verb).parameters.values() if each.name != "settings"]
        parameters = [*own, *(_parameter(name, title, name in lists) for name in offered)]
        if features:
            parameters.insert(len(own), FEATURES)
        vars(extended)["__signature__"] = inspect.Signature(parameters)
        extended.__annotations__ = {each.name: each.annotation for each in parameters}
        return extended

    return extend


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _syntax(name: str) -> Syntax:
    return SYNTAX.get(name) or Syntax(example=f"One of {', '.join(get_args(SETTINGS[name].type))}.")


def _parameter(name: str, title: str, many: bool) -> inspect.Parameter:
    syntax = _syntax(name)
    example = "Such as 1..50, 1..49..2 or 3,5,7." if many and name == "k" else syntax.example
    option = typer.Option(
        *([f"-{name}"] if len(name) == 1 else []),
        _flag(name),
        metavar=f"{syntax.metavar},…" if many else syntax.metavar,
        help=f"{SETTINGS[name].metadata['help']} {example}".strip(),
        rich_help_panel=title,
    )
    annotation = Annotated[list[str] | None, option] if many else Annotated[str | None, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _parse(name: str, given: str | list[str]) -> Any:
    """A value that no dataset could take is a usage error, raised before any server starts."""
    try:
        values = [_syntax(name).parse(given)] if isinstance(given, str) else _parse_several(name, given)
        for value in values:
            pgknn.Settings().changed({name: value})
    except (pgknn.InputError, typer.BadParameter) as error:
        raise typer.BadParameter(str(error), param_hint=_flag(name)) from None
    return values[0] if isinstance(given, str) else values


def _parse_several(name: str, texts: list[str]) -> list[Any]:
    if name == "k":
        return parse_ranges(texts)
    items = ([text] if "=" in text or "{" in text else parse_list([text]) or [] for text in texts)
    return [_syntax(name).parse(item) for each in items for item in each]
