"""A kind of job that does as its request says, and a worker that knows it: `python -m tests.jobs.scripted`.

It sums the column x in `parts` slices, `rounds` times. With `folder`, every part leaves a file there as it
starts, and those from `hold` on then wait for the file `go`.
"""

import os
import signal
import time
import uuid
from pathlib import Path

import numpy as np

from pgknn import errors
from pgknn.jobs import kinds
from pgknn.jobs.kinds import JobOutput

kinds.KINDS.update(scripted="tests.jobs.scripted", gated="tests.jobs.gated")


def advance(job, finished):
    count = job.request.get("parts", 4)
    if not finished:
        with job.server.connection() as connection:
            values = [x for (x,) in connection.execute(f"SELECT x FROM knn_data.{job.dataset} ORDER BY id")]
        job.save("rows", {"x": np.array(values), "padding": np.arange(job.request.get("padding", 0))})
    if len(finished) < count * job.request.get("rounds", 1):
        return [{"slice": number, "of": count} for number in range(count)]
    result = {"sums": [payload["sum"].item() for _, payload in finished], **job.request.get("result", {})}
    return JobOutput(result, job.request.get("trials", []), job.request.get("findings", []))


def run_part(job, spec):
    obey(job, spec["slice"])
    rows = job.load("rows")
    assert np.array_equal(rows["padding"], np.arange(job.request.get("padding", 0)))
    return {"sum": rows["x"][spec["slice"] :: spec["of"]].sum(keepdims=True)}


def obey(job, number):
    request = job.request
    if folder := request.get("folder"):
        Path(folder, f"started-{number}-{os.getpid()}-{uuid.uuid4().hex}").touch()
        while number >= request.get("hold", 0) and not Path(folder, "go").exists():
            job.check_cancelled()
            time.sleep(0.02)
    if name := request.get("raise"):
        raise getattr(errors, name, ZeroDivisionError)("k is too large")
    if request.get("die"):
        os.kill(os.getpid(), signal.SIGKILL)
    if statement := request.get("statement"):
        with job.server.connection() as connection:
            connection.execute(statement)


class Gate:
    """The test's side of `folder`."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

    def request(self, **options):
        return {"folder": str(self.folder), **options}

    def starts(self):
        """(part, pid) for each time that a part has started."""
        return sorted(tuple(map(int, path.name.split("-")[1:3])) for path in self.folder.glob("started-*"))

    def open(self):
        (self.folder / "go").touch()


if __name__ == "__main__":
    from pgknn_workers import dispatcher
    from pgknn_workers.__main__ import main

    dispatcher.POLL_SECONDS = float(os.environ.get("TEST_POLL_SECONDS", dispatcher.POLL_SECONDS))
    main()
