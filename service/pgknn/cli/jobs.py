"""Verbs that queue jobs, and `pgknn jobs`, which finds them again."""

import os
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

import pgknn
from pgknn.cli import output
from pgknn.cli.options import (
    Json,
    Name,
    Plot,
    ScoringOption,
    WhereOption,
    check_plot_path,
    column_list,
    parse_list,
    parse_number,
    parse_where,
    require_one_of,
)
from pgknn.cli.settings import SETTINGS, with_settings
from pgknn.report.formatting import format_settings

JobId = Annotated[int, typer.Argument(metavar="ID", min=1, help="The job.", show_default=False)]
Detach = Annotated[bool, typer.Option("--detach", help="Print the job's id and do not wait.")]
Run = Annotated[bool, typer.Option("--run", help="Do the work in this process, with no worker.")]

app = typer.Typer(invoke_without_command=True)


def _split_option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="Splits")


@with_settings("Settings to try", lists=SETTINGS, without=["algorithm", "memory_limit"])
def tune(
    name: Name,
    *,
    where: WhereOption = None,
    scoring: ScoringOption = None,
    select: Annotated[
        str | None,
        typer.Option(
            metavar="RULE", help="best, one_se for the largest K near it, or brier for the surest votes."
        ),
    ] = None,
    apply: Annotated[bool, typer.Option("--apply", help="Give the dataset the best settings.")] = False,
    plot: Plot = None,
    detach: Detach = False,
    run: Run = False,
    as_json: Json = False,
    cv: Annotated[str | None, _split_option("N", "Folds (5), a share to hold out (0.4), or loo.")] = None,
    seed: Annotated[int | None, _split_option("N", "For the shuffle.")] = None,
    groups: Annotated[str | None, _split_option("COL", "Keep each group within one fold.")] = None,
    order_by: Annotated[str | None, _split_option("COL", "Train on the past alone.")] = None,
    gap: Annotated[
        str | None, _split_option("N", "Times to skip before a fold, or such as '7 days'.")
    ] = None,
    folds: Annotated[str | None, _split_option("COL", "Your own assignment of rows to folds.")] = None,
    sample: Annotated[int | None, _split_option("N", "Validate on this many rows at most.")] = None,
    settings: dict[str, Any],
) -> None:
    """Find the best K and other settings by cross-validation.

    A setting left out keeps the dataset's value. With none given, all that are worth it are searched.
    """
    _check_detach(detach, apply=apply, plot=plot, run=run)
    options: dict[str, Any] = {
        "cv": cv if cv is None or cv == "loo" else parse_number(cv),
        "scoring": scoring,
        "select": select,
        "gap": gap,
        "where": parse_where(where),
    }
    check_plot_path(plot)
    with _connect(run) as database:
        job = database[name].tune(
            seed=seed, groups=groups, order_by=order_by, folds=folds, sample=sample, **options, **settings
        )
        if detach:
            return _print_queued(job, as_json)
        result = _result(job, run)
        if apply:  # first, so that a reader who closes the pipe early cannot prevent it
            result.apply()
        output.report(result, as_json, plot)
    undo = f"Applied. `pgknn jobs restore {job.id}` brings back the earlier settings."
    return output.message(undo if apply else f"Nothing is changed until `pgknn jobs apply {job.id}`.")


def index(
    name: Name,
    recall: Annotated[float, typer.Option(metavar="N", min=0, max=1, help="The recall to reach.")] = 0.99,
    detach: Detach = False,
    run: Run = False,
    as_json: Json = False,
) -> None:
    """Build a pgvector HNSW index and measure its recall."""
    _check_detach(detach, run=run)
    with _connect(run) as database:
        job = database[name].create_index(recall=recall)
        _report(job, detach, run, as_json)


def embed(name: Name, detach: Detach = False, run: Run = False, as_json: Json = False) -> None:
    """Embed the texts that are not embedded yet."""
    _check_detach(detach, run=run)
    with _connect(run) as database:
        job = database[name].embed()
        _report(job, detach, run, as_json)


def audit(
    name: Name,
    min_score: Annotated[
        float | None, typer.Option(metavar="N", min=0, max=1, help="Lower it for more findings.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="The most findings of a kind.")
    ] = None,
    detach: Detach = False,
    run: Run = False,
    as_json: Json = False,
) -> None:
    """Find suspect labels, conflicting duplicates and outliers."""
    _check_detach(detach, run=run)
    with _connect(run) as database:
        job = database[name].audit(min_score, limit)
        _report(job, detach, run, as_json)


@with_settings(features=True)
def predict_into(
    name: Name,
    table: Annotated[str, typer.Argument(metavar="TABLE", help="The table to write.", show_default=False)],
    source: Annotated[
        str | None, typer.Argument(metavar="[SOURCE]", help="A table, view or SELECT.", show_default=False)
    ] = None,
    *,
    query: Annotated[str | None, typer.Option(metavar="SQL", help="The same as SOURCE.")] = None,
    confidence: Annotated[
        float, typer.Option(metavar="N", help="How often a set or interval is right.")
    ] = 0.9,
    proba: Annotated[bool, typer.Option("--proba", help="Add each class's share of the vote.")] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Replace a table that this verb made.")] = False,
    id: Annotated[list[str] | None, column_list("--id", "The source's columns that name each row.")] = None,
    where: WhereOption = None,
    detach: Detach = False,
    run: Run = False,
    as_json: Json = False,
    settings: dict[str, Any],
) -> None:
    """Write predictions for the rows of a query to a new table."""
    require_one_of(SOURCE=source, query=query)
    _check_detach(detach, run=run)
    options = {"replace": replace, "id": parse_list(id), "where": parse_where(where), **settings}
    with _connect(run) as database:
        job = database[name].predict_into(table, source or query or "", confidence, proba, **options)
        _report(job, detach, run, as_json)


@app.callback()
def jobs(context: typer.Context, as_json: Json = False) -> None:
    """List jobs, or watch, run, cancel, apply or restore one."""
    if context.invoked_subcommand is None:
        list_jobs(None, as_json)


@app.command("list")
def list_jobs(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Only this dataset's.")] = None,
    as_json: Json = False,
) -> None:
    """List jobs, oldest first."""
    with pgknn.connect() as database:
        listing = database.jobs(name and database[name].name)
    if sys.stdout.isatty() and not as_json:  # `watch` shows an error in full
        listing = listing.drop(columns=["finished_at", "error"], errors="ignore")
    output.frame(listing, as_json)


@app.command()
def watch(id: JobId, plot: Plot = None, as_json: Json = False) -> None:
    """Wait for a job, and show its result."""
    _resume(id, False, plot, as_json)


@app.command("run")
def run_job(id: JobId, plot: Plot = None, as_json: Json = False) -> None:
    """Do a queued job's work in this process, and show its result."""
    _resume(id, True, plot, as_json)


@app.command()
def cancel(id: JobId) -> None:
    """Stop a job."""
    with pgknn.connect() as database:
        job = database.job(id)
        output.message(
            f"Cancelled job {id}." if job.cancel() else f"Job {id} had already ended: {job.status}."
        )


@app.command("apply")
def apply_job(id: JobId) -> None:
    """Give the dataset the settings that a tuning job chose."""
    _change_settings(id, "Applied", lambda result: result.apply())


@app.command()
def restore(id: JobId) -> None:
    """Bring back the settings that applying a job replaced."""
    _change_settings(id, "Restored", lambda result: result.restore())


def _check_detach(detach: bool, **options: Any) -> None:
    for name, given in options.items():
        if detach and given:
            raise typer.BadParameter(f"--detach does not wait for the result, so it cannot go with --{name}.")


def _connect(run: bool) -> "pgknn.Database":
    """To `run` a job here, connect to the embedded database by its URL, so that no worker is started."""
    if run and not os.environ.get("PGKNN_DATABASE_URL"):
        from pgknn.embedded.stack import Stack

        return pgknn.connect(Stack().start_database())
    return pgknn.connect()


def _print_queued(job: "pgknn.Job[Any]", as_json: bool) -> None:
    output.json_value({"id": job.id}) if as_json else output.line(str(job.id))
    output.message(f"Queued. `pgknn jobs watch {job.id}` shows the result.")


def _report(job: "pgknn.Job[Any]", detach: bool, run: bool, as_json: bool) -> None:
    if detach:
        _print_queued(job, as_json)
    else:
        output.report(_result(job, run), as_json)


def _result(job: "pgknn.Job[Any]", run: bool) -> Any:
    try:
        return job.run() if run else job.wait()
    except KeyboardInterrupt:
        again = "run" if run else "watch"
        output.message(
            f"Job {job.id} is kept. Use `pgknn jobs {again} {job.id}` or `pgknn jobs cancel {job.id}`."
        )
        raise


def _resume(id: int, run: bool, plot: str | None, as_json: bool) -> None:
    check_plot_path(plot)
    with _connect(run) as database:
        job = database.job(id)
        if plot:
            _require_tuning(job)
        output.report(_result(job, run), as_json, plot)


def _change_settings(id: int, done: str, change: Callable[["pgknn.TuneResult"], dict[str, Any]]) -> None:
    with pgknn.connect() as database:
        job = database.job(id)
        _require_tuning(job)
        if (status := job.status) in ("queued", "running"):
            raise pgknn.InputError(f"Job {id} is still {status}. Wait for it with `pgknn jobs watch {id}`.")
        changes = change(job.wait())
        stored = database[job.dataset].settings  # a default is None among the changes, and a value here
    settings = {name: stored[name] for name in stored if name in changes}
    columns = {name: changes[name] for name in changes if name not in stored}
    output.message(f"{done} to {job.dataset}: {format_settings(settings | columns)}.")


def _require_tuning(job: "pgknn.Job[Any]") -> None:
    if job.kind != "tune":
        article = "an" if job.kind[0] in "aeiou" else "a"
        raise pgknn.InputError(
            f"Job {job.id} is {article} {job.kind} job. Only a tuning job has settings and a curve."
        )
