"""`python -m pgknn_workers`. The URLs come from the environment, which a process list does not show."""

import argparse
import os
import sys

from pgknn.errors import Error
from pgknn_workers.worker import serve


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m pgknn_workers",
        description="Run pgknn jobs from PGKNN_DATABASE_URL, with the Redis at PGKNN_BROKER_URL.",
    )
    parser.add_argument(
        "--concurrency", type=int, metavar="N", help="parts to run at once; they share the cores"
    )
    concurrency = parser.parse_args().concurrency
    if concurrency is not None and concurrency < 1:
        parser.error("--concurrency must be at least 1")
    for name in [name for name in os.environ if name.startswith("CELERY_")]:  # another application's
        del os.environ[name]
    try:
        sys.exit(serve(concurrency))
    except Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
