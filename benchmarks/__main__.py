"""Measure pgknn beside its peers: `python -m benchmarks --data FOLDER [SUITE ...]`."""

import argparse
import compileall
import os
import tempfile
import warnings
from importlib import import_module
from pathlib import Path

import pgknn
from pgknn.embedded.stack import Stack
from pgknn.search import jit_policy

SUITES = (
    "published",
    "search",
    "algorithms",
    "estimators",
    "sweep",
    "loading",
    "inserts",
    "startup",
    "sql",
    "encoded",
    "workers",
    "predict_into",
    "scale",
    "large",
    "quality",
    "trust",
    "details",
    "partial",
    "cleaning",
    "time_order",
    "partitions",
    "forecasts",
    "text",
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("suites", nargs="*", default=SUITES, metavar="SUITE", help=", ".join(SUITES))
parser.add_argument("--data", type=Path, required=True, help="the folder of data files")
parser.add_argument("--repeats", type=int, default=5)
parser.add_argument("--matching", default="", help="only the workloads whose name holds this text")
options = parser.parse_args()

warnings.simplefilter("ignore", pgknn.DataWarning)
compileall.compile_dir(Path(pgknn.__file__).parent, quiet=1)  # as installing a wheel does
for module in jit_policy.ALL_KERNELS:  # the startup suite times the calls that find none compiled
    jit_policy.compile_now(module)
with tempfile.TemporaryDirectory(prefix="pgknn-benchmarks-") as home:
    os.environ["PGKNN_HOME"] = home
    os.environ.pop("PGKNN_DATABASE_URL", None)
    try:
        for suite in options.suites:
            with pgknn.connect() as db:
                import_module(f"benchmarks.{suite}").run(db, options.data, options.repeats, options.matching)
    finally:
        Stack().down()
