"""The manual's examples run and print what it shows, its links lead somewhere, and it names what is public.

`make docs` sets REWRITE_DOCS, which puts today's output and pictures into the pages.
"""

import os
import re
import shutil
from pathlib import Path

import psycopg
import pytest

from pgknn.cli.main import VERBS
from tests.docs.examples import PAGES, Reader, agrees, examples_of
from tests.services import ROOT, eventually

REWRITE = bool(os.environ.get("REWRITE_DOCS"))
DOCS = ROOT / "docs"


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if examples_of(page.read_text())], ids=name_of)
@pytest.mark.slow
def test_a_pages_examples_print_what_it_shows(page, readers_database, stack):
    text = page.read_text()
    reader = Reader(page, [stack.program("psql"), readers_database])
    outputs = {}
    with psycopg.connect(readers_database, autocommit=True) as sql:
        for example in examples_of(text):
            printed = reader.run(example)
            if example.shown is not None:
                outputs[example] = printed
            eventually(
                lambda: not sql.execute("SELECT FROM knn.jobs WHERE status IN ('queued', 'running')").rowcount
            )

    pictures = [page.parent / path for path in re.findall(r"!\[[^]]*\]\((?!https?:)([^)]*)\)", text)]
    assert [picture for picture in pictures if not Path(picture.name).exists()] == []
    if REWRITE:
        for example, printed in reversed(outputs.items()):
            start, end = example.shown_at
            text = text[:start] + printed + text[end:]
        page.write_text(text)
        for picture in pictures:
            shutil.copy(picture.name, picture)
        return
    for example, printed in outputs.items():
        if not agrees(example.shown, printed, example.varies):
            assert printed == example.shown, f"line {example.line}: if this is right, run `make docs`"


@pytest.mark.parametrize(
    ("printed", "exactly", "roughly"),
    [
        ("Job 9 took 0.4 s\nk  7 │ score 0.914, from 1,500 rows", True, True),
        ("Job 3 took 12 s: k 8, score 0.913, from 1,500 rows", False, True),
        ("Job 3 took 12 s: k 7, score 0.920, from 1,500 rows", False, True),
        ("Job 3 took 12 s: k 7, error 0.913, from 1,500 rows", False, True),
        ("Job 3 took 12 s: k 70, error 0.5, from 15 rows", False, False),
        ("", False, False),
    ],
)
def test_output_may_differ_only_in_layout_timings_ids_and_last_digits(printed, exactly, roughly):
    shown = "Job 3 took 12 s: k 7, score 0.913, from 1,500 rows"
    assert (agrees(shown, printed), agrees(shown, printed, varies=True)) == (exactly, roughly)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_no_block_escapes_the_tests_by_its_language(page):
    languages = re.findall(r"^ *```.*", page.read_text(), re.M)[::2]
    assert not {"```", "```bash", "```shell", "```console", "```py"} & {each.strip() for each in languages}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files_and_headings(page):
    for path, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_the_command_line_page_names_every_verb():
    page = (DOCS / "cli.md").read_text()
    for verb in (verb.__name__.replace("_", "-") for family in VERBS.values() for verb in family):
        assert re.search(rf"pgknn {verb}\b|`{verb}`", page), verb


def test_the_sql_page_names_every_public_function_view_and_argument(sql):
    names = sql.execute("""
        SELECT 'knn.' || proname FROM pg_proc WHERE pronamespace = 'knn'::regnamespace AND proname !~ '^_'
        UNION SELECT 'knn.' || viewname FROM pg_views WHERE schemaname = 'knn' AND viewname !~ '^_'
        UNION SELECT unnest(proargnames) FROM pg_proc
            WHERE pronamespace = 'knn'::regnamespace AND proname !~ '^_'
    """)
    page = (DOCS / "sql.md").read_text()
    assert [name for (name,) in names if not re.search(rf"\b{name}\b", page)] == []
