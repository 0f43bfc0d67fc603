"""`pgknn demo`: attach a table of the Palmer penguins, tune, and predict with a confidence in SQL."""

import csv
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pgknn
from pgknn.cli import output
from pgknn.cli.options import Plot, check_plot_path
from pgknn.report.blocks import Block, Line, Table

if TYPE_CHECKING:
    import psycopg

NAME = "demo_penguins"  # of both the table and its dataset
CREDIT = "Data: Dr. Kristen Gorman and the Palmer Station LTER Program (CC0)."
COLUMNS = {
    "bird": "int PRIMARY KEY",
    "species": "text",
    "bill_length_mm": "float8",
    "bill_depth_mm": "float8",
    "flipper_length_mm": "int",
    "body_mass_g": "int",
    "sex": "text",
}
MAX_NAMES = 100

Row = tuple[Any, ...]


def demo(plot: Plot = None) -> None:
    """Attach a table of penguins, tune K, and predict with a confidence in SQL."""
    import psycopg
    from psycopg.conninfo import make_conninfo

    check_plot_path(plot)
    with pgknn.connect() as database:
        url, secrets = pgknn.redact_url(database.url)
        with psycopg.connect(make_conninfo(url, **secrets), autocommit=True) as application:
            try:
                name = _make_table(database, application)
            except psycopg.Error as error:
                raise pgknn.ServerError(f"The demo could not make its table: {error}") from error
            dataset = database.attach(name, name, target="sex", replace=name in database)
            _print_step(
                f"1. Attach {name}, an ordinary table of {len(dataset)} penguins",
                Line("Nothing is copied. A bird's sex is to be told from its species and size."),
                Line(CREDIT, "muted"),
            )
            result = _tune(dataset)
            output.view(result)
            if plot:
                result.plot(plot)
            result.apply()
            _predict_in_sql(application, name, result.best["k"])
    _print_next_steps(name)


def _print_step(step: str, *blocks: Block) -> None:
    output.view_blocks(Line(""), Line(f"── {step}", "title"), *(blocks or [Line("")]))


def _birds() -> list[Row]:
    """The measured birds, with a value for each of `COLUMNS`."""
    with Path(pgknn.PENGUINS_CSV).open(newline="") as file:
        return [
            (
                number,
                bird["species"],
                *(float(bird[name]) for name in ("bill_length_mm", "bill_depth_mm")),
                *(int(bird[name]) for name in ("flipper_length_mm", "body_mass_g")),
                None if bird["sex"] == "NA" else bird["sex"],
            )
            for number, bird in enumerate(csv.DictReader(file), start=1)
            if bird["body_mass_g"] != "NA"
        ]


def _make_table(database: "pgknn.Database", application: "psycopg.Connection[Row]") -> str:
    """Under the first name that is free, or whose table and dataset are an earlier demo's, unchanged."""
    import psycopg

    birds = _birds()
    for number in range(1, MAX_NAMES + 1):
        name = NAME if number == 1 else f"{NAME}_{number}"
        if application.execute("SELECT WHERE to_regclass(%s) IS NOT NULL", [name]).rowcount:
            with suppress(psycopg.ProgrammingError, pgknn.Error):  # not the demo's
                stored = application.execute(f"SELECT * FROM {name} ORDER BY bird LIMIT 1000").fetchall()
                attached = database[name].describe().attached if name in database else name
                if stored == birds and str(attached).rpartition(".")[2] == name:
                    return name
        elif name not in database:
            with application.transaction(), application.cursor() as cursor:
                cursor.execute(f"CREATE TABLE {name} ({', '.join(map(' '.join, COLUMNS.items()))})")
                with cursor.copy(f"COPY {name} FROM STDIN") as copy:
                    for bird in birds:
                        copy.write_row(bird)
            return name
    raise pgknn.InputError(f"The demo found no name that it may use, from {NAME} to {name}.")


def _tune(dataset: "pgknn.Dataset") -> "pgknn.TuneResult":
    job = dataset.tune(k=range(1, 51))
    if job.has_worker:
        _print_step("2. Try every K from 1 to 50, as a job on a Celery worker")
        return job.wait()
    _print_step("2. Try every K from 1 to 50, in this process since no worker is running")
    return job.run()


def _predict_in_sql(application: "psycopg.Connection[Row]", name: str, k: int) -> None:
    statement = [
        "SELECT bird, species, prediction, round(probability::numeric, 2) AS probability",
        f"FROM {name} AS p, knn.predict_details('{name}', p)",
        "WHERE sex IS NULL ORDER BY bird;",
    ]
    cursor = application.execute("\n".join(statement))
    rows = [(*row[:-1], float(row[-1])) for row in cursor]
    header = [column.name for column in cursor.description or ()]
    step = f"3. Apply K = {k}, and ask in plain SQL about the birds whose sex is unknown"
    _print_step(step, *map(Line, statement), Table(header, rows))


def _print_next_steps(name: str) -> None:
    commands = {
        f"pgknn explain {name} --id 9": "why one bird gets its answer",
        f"pgknn evaluate {name}": "how often the answers are right",
        "pgknn sql": "psql; any write counts at once",
        "pgknn attach NAME TABLE --target COL": "your own table",
        "pgknn create NAME FILE --target COL": "your own file",
        "pgknn down": "stop the servers; the data stays",
    }
    _print_step("Try next", Table(("command", "for"), list(commands.items())))
