"""`pgknn demo`: the main job from end to end, on the Palmer penguins."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import pgknn
from pgknn.cli import output
from pgknn.cli.options import Plot, check_plot_path
from pgknn.report.blocks import Block, Line, Table
from pgknn.report.formatting import format_list

if TYPE_CHECKING:
    import pyarrow as pa


NAME = "demo_penguins"
CREDIT = "Data: Dr. Kristen Gorman and the Palmer Station LTER Program (CC0)."
FEATURES = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]
HELD_OUT_EVERY = 4
MAX_NAMES = 100


def demo(plot: Plot = None) -> None:
    """Store penguins, tune K, predict, and look up neighbours in SQL."""
    check_plot_path(plot)
    stored, held_out = _split_penguins()
    with pgknn.connect() as database:
        dataset = _store(database, stored)
        _print_step(
            f"1. Store {len(stored)} penguins in Postgres as {dataset.name}, and hold {len(held_out)} out",
            Line(f"Their species is to be told from {format_list(FEATURES)}."),
            Line(CREDIT, "muted"),
        )
        result = _tune(dataset)
        output.view(result)
        if plot:
            result.plot(plot)
        result.apply()
        _print_step(f"3. Apply K = {result.best['k']}, and predict the birds held out")
        output.view(dataset.evaluate(held_out))
        _query_in_sql(database, dataset, held_out.to_pylist()[0])
        _print_next_steps(dataset.name, stored["bird"][0].as_py())


def _print_step(step: str, *blocks: Block) -> None:
    output.view_blocks(Line(""), Line(f"── {step}", "title"), *(blocks or [Line("")]))


def _split_penguins() -> tuple["pa.Table", "pa.Table"]:
    import numpy as np
    from pyarrow import csv

    birds = csv.read_csv(pgknn.PENGUINS_CSV, convert_options=csv.ConvertOptions(strings_can_be_null=True))
    birds = birds.add_column(0, "bird", [np.arange(len(birds)) + 1])
    birds = birds.filter(birds[FEATURES[0]].is_valid())  # two were never measured
    held_out = birds["bird"].to_numpy() % HELD_OUT_EVERY == HELD_OUT_EVERY - 1
    return birds.filter(~held_out), birds.filter(held_out)


def _store(database: "pgknn.Database", birds: "pa.Table") -> "pgknn.Dataset":
    """Under the first name that is free, or that holds exactly these rows and so is an earlier demo's."""
    for number in range(1, MAX_NAMES + 1):
        name = NAME if number == 1 else f"{NAME}_{number}"
        with suppress(pgknn.InputError, pgknn.RightsError):  # it has other ids, or is another role's
            taken = name in database
            if not taken or _has_same_rows(database[name], birds):
                break
    else:
        raise pgknn.InputError(f"The demo found no name that it may use, from {NAME} to {name}.")
    return database.create(name, birds, target="species", id="bird", features=FEATURES, replace=taken)


def _has_same_rows(dataset: "pgknn.Dataset", birds: "pa.Table") -> bool:
    return len(dataset) == len(birds) and dataset.get_arrow(birds["bird"]).to_pylist() == birds.to_pylist()


def _tune(dataset: "pgknn.Dataset") -> "pgknn.TuneResult":
    job = dataset.tune(k=range(1, 51))
    if job.has_worker:
        _print_step("2. Try every K from 1 to 50, as a job on a Celery worker")
        return job.wait()
    _print_step("2. Try every K from 1 to 50, in this process since no worker is running")
    return job.run()


def _query_in_sql(database: "pgknn.Database", dataset: "pgknn.Dataset", bird: dict[str, Any]) -> None:
    """Print a statement and run it, as any other client of the database would."""
    import psycopg
    from psycopg.conninfo import make_conninfo

    members = [f'"{name}": {bird[name]}' for name in FEATURES]
    statement = [
        "SELECT rank, id, target, round(distance::numeric, 3) AS distance",
        f"FROM knn.neighbors('{dataset.name}',",
        f"  '{{{', '.join(members[:2])},",
        f"    {', '.join(members[2:])}}}', k => 5);",
    ]
    url, secrets = pgknn.redact_url(database.url)
    with psycopg.connect(make_conninfo(url, **secrets)) as connection:
        cursor = connection.execute("\n".join(statement))
        rows = [(*row[:-1], float(row[-1])) for row in cursor]
        header = [column.name for column in cursor.description or ()]
    step = f"4. Ask in plain SQL for the neighbours of one held-out {bird['species']}"
    _print_step(step, *map(Line, statement), Table(header, rows))


def _print_next_steps(name: str, bird: int) -> None:
    commands = {
        f"pgknn explain {name} --id {bird}": "why one bird gets its answer",
        f"pgknn audit {name}": "birds whose label looks wrong",
        "pgknn create NAME FILE --target COL": "your own table",
        "pgknn sql": "psql on this database",
        "pgknn down": "stop the servers; the data stays",
    }
    _print_step("Try next", Table(("command", "for"), list(commands.items())))
