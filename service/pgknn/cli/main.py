"""The `pgknn` command. Its modules import the client only once a verb runs, so that help is instant."""

import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

from pgknn.cli import answers, datasets, demo, jobs, output, rows, servers
from pgknn.errors import DataWarning, Error

VERBS: dict[str, list[Callable[..., Any]]] = {
    "Start here": [demo.demo],
    "Datasets": [
        datasets.create,
        datasets.datasets,
        datasets.describe,
        datasets.configure,
        datasets.refit,
        datasets.refresh,
        datasets.drop,
    ],
    "Rows": [rows.upsert, rows.get, rows.delete, rows.export],
    "Answers": [
        answers.predict,
        answers.neighbors,
        answers.explain,
        answers.score,
        answers.evaluate,
        answers.smooth,
        answers.plot,
    ],
    "Jobs": [jobs.tune, jobs.index, datasets.drop_index, jobs.audit],
    "Servers": [
        servers.up,
        servers.down,
        servers.doctor,
        servers.url,
        servers.sql,
        servers.migrate,
        servers.worker,
    ],
}

PASSED_ON = {"ignore_unknown_options": True, "help_option_names": ["--help"]}  # to psql


def _app(arguments: Sequence[str]) -> typer.Typer:
    """Typer inspects every verb that it is given, so it gets only the one that is called for, if any is."""
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["--help", "-h"]},
    )
    app.callback()(_pgknn)
    families = {verb: family for family, verbs in VERBS.items() for verb in verbs}
    called = [verb for verb in families if verb.__name__.replace("_", "-") in arguments[:1]]
    for verb in called or families:
        settings = PASSED_ON if verb is servers.sql else None
        app.command(rich_help_panel=families[verb], context_settings=settings)(verb)
    if not called:
        app.add_typer(jobs.app, name="jobs", rich_help_panel="Jobs")
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        output.line(f"pgknn {version('pgknn')}")
        raise typer.Exit


def _pgknn(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """k-nearest-neighbour classification, regression and similarity search on rows in Postgres.

    It uses the database at PGKNN_DATABASE_URL, or else runs one of its own under PGKNN_HOME.
    """


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with 1 on a failure, 2 on misuse and 130 on Ctrl-C, and shows no traceback."""
    if arguments is None:
        arguments = sys.argv[1:]
        _prepare_process()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", DataWarning)
            warnings.showwarning = lambda message, *details, **more: output.remark("Note", str(message))
            _app(arguments)(arguments, prog_name="pgknn")
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if os.environ.get("PGKNN_TRACEBACK"):
            raise
        unforeseen = f"{type(error).__name__}: {error}. Set PGKNN_TRACEBACK=1 to see where it arose."
        output.remark("Error", str(error) if isinstance(error, Error | OSError) else unforeseen)
        sys.exit(1)


def _prepare_process() -> None:
    # Imports make many objects and little garbage, and looking for it is a fifth of a short run.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # bars and rules, in a locale that has none
