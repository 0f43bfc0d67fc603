"""The settings as options, defined once for every verb that takes them."""

import functools
import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from pgknn.cli.options import json_object, number, split, whole_numbers
from pgknn.errors import InputError

Verb = Callable[..., None]


def _weights(text: str) -> Any:
    """A word such as `balanced`, pairs such as `good=1,bad=5`, or a JSON object."""
    if text.startswith("{"):
        return json_object(text)
    if "=" not in text:
        return text
    pairs = (item.rpartition("=") for item in split([text]) or ())
    return {name: number(weight) for name, _, weight in pairs}


@dataclass(frozen=True)
class Setting:
    metavar: str
    help: str
    read: Callable[[str], Any] = str


SETTINGS = {
    "k": Setting("N", "How many neighbours.", number),
    "metric": Setting("NAME", "euclidean, manhattan, minkowski, chebyshev, cosine, hamming."),
    "p": Setting("N", "The power of minkowski, at least 1.", number),
    "weights": Setting("NAME", "uniform, distance, gaussian."),
    "scaling": Setting("NAME", "auto, standard, minmax, robust, none."),
    "ties": Setting("NAME", "share, first."),
    "class_weight": Setting("WEIGHTS", "none, balanced, or such as good=1,bad=5.", _weights),
    "feature_weights": Setting("WEIGHTS", "none, learned, or such as age=2,sex=0.5.", _weights),
    "algorithm": Setting("NAME", "auto, brute, kd_tree, ball_tree, scan, hnsw."),
    "memory_limit": Setting("SIZE", "The most that a client keeps in memory, such as 500MB."),
}


def with_settings(
    title: str = "Settings, for this call only", *, lists: Collection[str] = (), without: Collection[str] = ()
) -> Callable[[Verb], Verb]:
    """Replace a verb's `settings` parameter by an option for each setting. It gets those that were given.

    The settings named in `lists` take several values.
    """
    offered = [name for name in SETTINGS if name not in without]

    def extend(verb: Verb) -> Verb:
        @functools.wraps(verb)
        def extended(**given: Any) -> None:
            texts = {name: given.pop(name) for name in offered}
            verb(
                **given,
                settings={name: _read(name, text) for name, text in texts.items() if text is not None},
            )

        own = [each for each in inspect.signature(verb).parameters.values() if each.name != "settings"]
        parameters = [*own, *(_parameter(name, title, name in lists) for name in offered)]
        vars(extended)["__signature__"] = inspect.Signature(parameters)
        extended.__annotations__ = {each.name: each.annotation for each in parameters}
        return extended

    return extend


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _parameter(name: str, title: str, many: bool) -> inspect.Parameter:
    setting = SETTINGS[name]
    option = typer.Option(
        *([f"-{name}"] if len(name) == 1 else []),
        _flag(name),
        metavar=f"{setting.metavar},…" if many else setting.metavar,
        help="Such as 1..50, 1..49..2 or 3,5,7." if many and name == "k" else setting.help,
        rich_help_panel=title,
    )
    annotation = Annotated[list[str] | None, option] if many else Annotated[str | None, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _read(name: str, given: str | list[str]) -> Any:
    """A value that no dataset could take is misuse, and is refused before any server starts."""
    from pgknn.features.settings import check

    try:
        values = [SETTINGS[name].read(given)] if isinstance(given, str) else _several(name, given)
        for value in values:
            check({name: value})
    except (InputError, typer.BadParameter) as error:
        raise typer.BadParameter(str(error), param_hint=_flag(name)) from None
    return values[0] if isinstance(given, str) else values


def _several(name: str, texts: list[str]) -> list[Any]:
    if name == "k":
        return whole_numbers(texts)
    items = ([text] if "=" in text or "{" in text else split([text]) or [] for text in texts)
    return [SETTINGS[name].read(item) for each in items for item in each]
