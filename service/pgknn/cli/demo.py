"""`pgknn demo`: the main job from end to end, on the Palmer penguins."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pgknn
from pgknn.cli import output
from pgknn.cli.options import Plot, check_picture
from pgknn.report.document import Block, Line, Table
from pgknn.report.wording import listed

if TYPE_CHECKING:
    import pyarrow as pa

    from pgknn.client.database import Database
    from pgknn.client.dataset import Dataset

NAME = "demo_penguins"
DATA = Path(__file__).with_name("penguins") / "penguins.csv"
CREDIT = "Data: Dr. Kristen Gorman and the Palmer Station LTER Program (CC0)."
FEATURES = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]
HELD_OUT_EVERY = 4
MOST_NAMES = 100


def demo(plot: Plot = None) -> None:
    """Store penguins, tune K, predict, and look up neighbours in SQL."""
    check_picture(plot)
    stored, held_out = _birds()
    with pgknn.connect() as database:
        dataset = _store(database, stored)
        _tell(
            f"1. Store {len(stored)} penguins in Postgres as {dataset.name}, and hold {len(held_out)} out",
            Line(f"Their species is to be told from {listed(FEATURES)}."),
            Line(CREDIT, "quiet"),
        )
        result = _tune(database, dataset)
        output.show(result)
        if plot:
            result.plot(plot)
        result.apply()
        _tell(f"3. Apply K = {result.best['k']}, and predict the birds held out")
        output.show(dataset.evaluate(held_out))
        _look_up(database, dataset, held_out.to_pylist()[0])
        _suggest(dataset.name, stored["bird"][0].as_py())


def _tell(step: str, *blocks: Block) -> None:
    from pgknn.report.terminal import render

    output.show(render([Line(""), Line(f"── {step}", "title"), *blocks, *([] if blocks else [Line("")])]))


def _birds() -> tuple["pa.Table", "pa.Table"]:
    import numpy as np
    from pyarrow import csv

    birds = csv.read_csv(DATA, convert_options=csv.ConvertOptions(strings_can_be_null=True))
    birds = birds.add_column(0, "bird", [np.arange(len(birds)) + 1])
    birds = birds.filter(birds[FEATURES[0]].is_valid())  # two were never measured
    held_out = birds["bird"].to_numpy() % HELD_OUT_EVERY == HELD_OUT_EVERY - 1
    return birds.filter(~held_out), birds.filter(held_out)


def _store(database: "Database", birds: "pa.Table") -> "Dataset":
    """Under the first name that is free, or that holds these very rows and so is an earlier demo's."""
    for number in range(1, MOST_NAMES + 1):
        name = NAME if number == 1 else f"{NAME}_{number}"
        with suppress(pgknn.InputError, pgknn.RightsError):  # it has other ids, or is another role's
            taken = name in database
            if not taken or _holds(database[name], birds):
                break
    else:
        raise pgknn.InputError(f"The demo found no name that it may use, from {NAME} to {name}.")
    return database.create(name, birds, target="species", id="bird", features=FEATURES, replace=taken)


def _holds(dataset: "Dataset", birds: "pa.Table") -> bool:
    from pgknn.client import batch

    return len(dataset) == len(birds) and batch.get(dataset, birds["bird"]).to_pylist() == birds.to_pylist()


def _tune(database: "Database", dataset: "Dataset") -> Any:
    from pgknn.store import jobs

    job = dataset.tune(k=range(1, 51))
    if jobs.state(database._server, job.id).attended:
        _tell("2. Try every K from 1 to 50, as a job on a Celery worker")
        return job.wait()
    _tell("2. Try every K from 1 to 50, in this process since no worker is running")
    return job.run()


def _look_up(database: "Database", dataset: "Dataset", bird: dict[str, Any]) -> None:
    """Run the very statement that is shown."""
    members = [f'"{name}": {bird[name]}' for name in FEATURES]
    statement = [
        "SELECT rank, id, target, round(distance::numeric, 3) AS distance",
        f"FROM knn.neighbors('{dataset.name}',",
        f"  '{{{', '.join(members[:2])},",
        f"    {', '.join(members[2:])}}}', k => 5);",
    ]
    with database._server.connection() as connection:
        found = connection.execute("\n".join(statement))
        rows = [(*row[:-1], float(row[-1])) for row in found]
        header = [column.name for column in found.description or ()]
    step = f"4. Ask in plain SQL for the neighbours of one held-out {bird['species']}"
    _tell(step, *map(Line, statement), Table(header, rows))


def _suggest(name: str, bird: int) -> None:
    commands = {
        f"pgknn explain {name} --id {bird}": "why one bird gets its answer",
        f"pgknn audit {name}": "birds whose label looks wrong",
        "pgknn create NAME FILE --target COL": "your own table",
        "pgknn sql": "psql on this database",
        "pgknn down": "stop the servers; the data stays",
    }
    _tell("Try next", Table(("command", "for"), list(commands.items())))
