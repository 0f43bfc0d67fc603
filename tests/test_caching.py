"""A cached property of one object never waits for another's."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from pgknn.caching import cached_property
from tests.services import ROOT


def test_two_objects_compute_theirs_at_once_and_keep_it():
    both = Barrier(2)

    class Waiting:
        @cached_property
        def place(self):
            return both.wait(timeout=30)

    objects = [Waiting(), Waiting()]
    with ThreadPoolExecutor(2) as pool:
        places = list(pool.map(lambda each: each.place, objects))
    assert sorted(places) == [0, 1]
    assert [each.place for each in objects] == places


def test_every_module_uses_that_one():
    sources = {path.name: path.read_text() for path in (ROOT / "service").rglob("*.py")}
    users = {name: text for name, text in sources.items() if "@cached_property" in text}
    assert "connection.py" in users
    assert [name for name, text in users.items() if "caching import cached_property" not in text] == []
