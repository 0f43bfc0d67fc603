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

import pgknn
from pgknn.cli import (
    answers,
    cleaning,
    datasets,
    demo,
    estimators,
    forecasts,
    jobs,
    output,
    removal,
    rows,
    servers,
)

VERBS: dict[str, list[Callable[..., Any]]] = {
    "Start here": [demo.demo],
    "Datasets": [
        datasets.create,
        datasets.attach,
        datasets.datasets,
        datasets.describe,
        datasets.configure,
        datasets.refit,
        datasets.refresh,
        datasets.drop,
    ],
    "Rows": [rows.upsert, rows.get, rows.delete, rows.export, estimators.to_estimator],
    "Answers": [
        answers.predict,
        answers.outlier_score,
        answers.neighbors,
        answers.explain,
        answers.score,
        answers.evaluate,
        answers.smooth,
        forecasts.forecast,
        forecasts.backtest,
        answers.plot,
        answers.feature_curves,
        cleaning.impute,
        cleaning.duplicates,
    ],
    "Jobs": [
        jobs.tune,
        jobs.index,
        datasets.drop_index,
        jobs.audit,
        jobs.embed,
        jobs.predict_into,
        removal.retention,
    ],
    "Servers": [
        servers.up,
        servers.down,
        servers.doctor,
        servers.url,
        servers.sql,
        servers.migrate,
        servers.worker,
        removal.uninstall,
    ],
}

PSQL_CONTEXT = {"ignore_unknown_options": True, "help_option_names": ["--help"]}  # psql takes the rest


def _app(arguments: Sequence[str]) -> typer.Typer:
    """Typer inspects every verb that it is given, so it gets only the one that is called for, if any is."""
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["--help", "-h"]},
    )
    app.callback()(_pgknn)
    panels = {verb: panel for panel, verbs in VERBS.items() for verb in verbs}
    called = [verb for verb in panels if verb.__name__.replace("_", "-") in arguments[:1]]
    for verb in called or panels:
        settings = PSQL_CONTEXT if verb is servers.sql else None
        app.command(rich_help_panel=panels[verb], context_settings=settings)(verb)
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
    log_level: Annotated[
        str | None,
        typer.Option(metavar="LEVEL", help="Log to standard error: debug, info, warning or error."),
    ] = None,
) -> None:
    """k-nearest-neighbour classification, regression and similarity search on rows in Postgres.

    It uses the database at PGKNN_DATABASE_URL, or else runs one of its own under PGKNN_HOME.
    """
    if log_level or os.environ.get("PGKNN_LOG_LEVEL"):
        from pgknn.report import logs

        level = os.environ[logs.LEVEL_VARIABLE] = str(logs.chosen_level(log_level))  # for a worker too
        logs.log_to_stderr(level)


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with 1 on a failure, 2 on misuse and 130 on Ctrl-C, and shows no traceback."""
    if arguments is None:
        arguments = sys.argv[1:]
        _prepare_process()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", pgknn.DataWarning)
            warnings.showwarning = lambda message, *details, **more: output.diagnostic("Note", str(message))
            _app(arguments)(arguments, prog_name="pgknn")
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if os.environ.get("PGKNN_TRACEBACK"):
            raise
        unexpected = f"{type(error).__name__}: {error}. Set PGKNN_TRACEBACK=1 to see where it arose."
        output.diagnostic("Error", str(error) if isinstance(error, pgknn.Error | OSError) else unexpected)
        sys.exit(1)


def _prepare_process() -> None:
    # Imports make many objects and little garbage, and looking for it is a fifth of a short run.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # bars and rules, in a locale that has none
