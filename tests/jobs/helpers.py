"""What the job tests set up and look at."""

import uuid

from tests.services import ROOT, running_worker

SUMS = [sum(range(start, 100, 4)) for start in range(4)]  # what a scripted job finds in `add_numbers`


def add_numbers(server):
    """The name of a new dataset in which x runs from 0 to 99."""
    name = f"numbers_{uuid.uuid4().hex[:8]}"
    rows = "SELECT n AS id, n::float8 AS x, sin(n) AS z, (n % 7 < 3)::text AS y FROM generate_series(0, 99) n"
    with server.connection() as connection:
        connection.execute("""SELECT knn._create_from_query(%s, %s, '{"target": "y"}')""", [name, rows])
    return name


def scripted_worker(url, broker_url, **options):
    return running_worker(url, broker_url, module="tests.jobs.scripted", cwd=ROOT, **options)


def value(server, query, *arguments):
    with server.connection() as connection:
        cursor = connection.execute(query, arguments or None)
        return cursor.fetchone()[0] if cursor.description else None


def leftovers(server, job):
    """How many parts and chunks of saved data a job still has."""
    return sum(
        value(server, f"SELECT count(*) FROM knn.{table} WHERE job = %s", job)
        for table in ("_parts", "_job_data")
    )
