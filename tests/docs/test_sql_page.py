"""The SQL page: its recipes run and give what it shows, and it names everything public."""

import re
from pathlib import Path

import psycopg
import pytest

from pgknn.jobs.runner import run_here

PAGE = (Path(__file__).parents[2] / "docs" / "sql.md").read_text()


@pytest.fixture
def psql(url):
    """Runs statements, and gives the last one's rows as psql would print them."""
    with psycopg.connect(url, autocommit=True) as connection:

        def run(statements):
            *_, last = connection.execute(statements).results()
            result = last.pgresult
            cells = [
                [result.get_value(row, at) for at in range(result.nfields)] for row in range(result.ntuples)
            ]
            return [" | ".join((cell or b"").decode() for cell in row) for row in cells]

        yield run


def test_every_recipe_gives_the_result_shown(psql, server):
    recipes = re.findall(r"```sql\n(.*?)```", PAGE, re.DOTALL)
    assert len(recipes) > 10
    for recipe in recipes:
        rows = psql(recipe)
        if shown := re.findall(r"^-- (.*)", recipe, re.MULTILINE):
            assert rows == shown, recipe
        for job in psql("SELECT id FROM knn.jobs WHERE status = 'queued' ORDER BY id"):
            run_here(server, int(job))


def test_every_public_function_view_and_argument_is_on_the_page(psql):
    names = psql("""
        SELECT 'knn.' || proname FROM pg_proc WHERE pronamespace = 'knn'::regnamespace AND proname !~ '^_'
        UNION SELECT 'knn.' || viewname FROM pg_views WHERE schemaname = 'knn' AND viewname !~ '^_'
        UNION SELECT unnest(proargnames) FROM pg_proc
            WHERE pronamespace = 'knn'::regnamespace AND proname !~ '^_'
    """)
    assert [name for name in names if not re.search(rf"\b{name}\b", PAGE)] == []
