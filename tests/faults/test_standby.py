"""A streaming standby, by itself and in one URL with its primary."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pandas as pd
import psycopg
import pytest

import pgknn
from pgknn.embedded.doctor import examine
from tests.docs.examples import Reader, examples_of
from tests.faults.external_servers import PASSWORD, postgres, server_url, session, set_up_app
from tests.plants import QUERIES, answers, plants, sql_answers
from tests.services import ROOT, eventually

pytestmark = pytest.mark.faults


class Pair:
    def __init__(self, primary, standby):
        self.ports = primary, standby
        self.primary, self.standby = server_url(primary, "owner"), server_url(standby, "owner")

    def both(self, options=""):
        """The standby comes first."""
        hosts = ",".join(f"127.0.0.1:{port}" for port in reversed(self.ports))
        return f"postgresql://owner:{PASSWORD}@{hosts}/app?{options}"

    def catch_up(self):
        written = self._ask(0, "SELECT pg_current_wal_flush_lsn()")
        eventually(lambda: self._ask(1, f"SELECT pg_last_wal_replay_lsn() >= '{written}'"))

    @contextmanager
    def lagging(self):
        self.catch_up()
        self._ask(1, "SELECT pg_wal_replay_pause()")
        eventually(lambda: self._ask(1, "SELECT pg_get_wal_replay_pause_state()") == "paused")
        try:
            yield
        finally:
            self._ask(1, "SELECT pg_wal_replay_resume()")

    def _ask(self, server, query):
        with session(server_url(self.ports[server], "admin")) as admin:
            return admin.execute(query).fetchone()[0]


@pytest.fixture(scope="module")
def pair(home):
    with postgres(home, "18") as primary:
        set_up_app(primary)
        with postgres(home, "18", "hot_standby_feedback=on", standby_of=primary) as standby:
            yield Pair(primary, standby)


@pytest.fixture
def written(pair):
    with pgknn.connect(pair.primary) as db:
        ds = db.create("plants", plants(300), target="kind", replace=True)
        pair.catch_up()
        yield ds


@pytest.fixture
def replica(pair, written):
    with pgknn.connect(pair.standby) as db:
        yield db


def test_a_standby_answers_as_its_primary_does_and_calibrates_for_itself(pair, written, replica):
    ds = replica["plants"]
    details = ds.predict_details(QUERIES)
    pd.testing.assert_frame_equal(details, written.predict_details(QUERIES))
    for options in ({}, {"algorithm": "scan"}, {"memory_limit": 1000}, {"metric": "learned"}):
        assert answers(ds, **options) == answers(written, **options)
    assert ds.evaluate().scores == written.evaluate().scores
    assert "plants" in str(ds.describe())
    assert ds.get([3])["kind"].tolist() == written.get([3])["kind"].tolist()
    with session(pair.standby) as sql:
        assert [label for label, _, _ in sql_answers(sql)] == details["prediction"].tolist()
        query = QUERIES[:1].to_json(orient="records")[1:-1]
        assert sql.execute("SELECT * FROM knn.predict_details('plants', %s)", [query]).rowcount == 1


def test_a_standby_shows_indexes_jobs_and_its_health(pair, written, replica):
    written.create_index().run()
    done, queued = written.tune(k=[1, 7]), written.audit()
    trials = done.run().trials
    pair.catch_up()
    assert replica["plants"].predict(QUERIES, algorithm="hnsw").tolist() == written.predict(QUERIES).tolist()
    assert replica.job(done.id).wait().trials.equals(trials)
    assert replica.jobs()["status"].tolist() == ["done", "done", "queued"]
    with pytest.raises(pgknn.JobError, match="still queued"):
        replica.job(queued.id).wait(timeout=0.3)
    with session(pair.standby) as sql:
        views = "SELECT viewname FROM pg_views WHERE schemaname = 'knn' AND viewname !~ '^_'"
        counts = {
            view: sql.execute(f"TABLE knn.{view}").rowcount for (view,) in sql.execute(views).fetchall()
        }
        assert (counts["workers"], counts["indexes"], counts["jobs"]) == (0, 1, 3)
    checks = {check.name: check for check in examine(pair.standby)}
    assert "fail" not in [check.status for check in checks.values()]
    assert "standby" in checks["workers"].detail


def test_writes_and_jobs_on_a_standby_name_the_primary(replica):
    ds = replica["plants"]
    for call in (
        lambda: replica.create("other", plants(9), target="kind"),
        lambda: replica.drop("plants"),
        lambda: ds.upsert(plants(9)),
        lambda: ds.delete([1]),
        lambda: ds.configure(k=3),
        lambda: ds.predict_into("guesses", "knn_data.plants"),
        *(ds.refit, ds.tune, ds.audit, ds.create_index),
    ):
        with pytest.raises(pgknn.ServerError, match=r"is a standby.*Connect to the primary"):
            call()
    assert len(ds) == 300


def test_a_cache_on_a_standby_follows_commits_in_any_order(pair, written, replica):
    ds, before = replica["plants"], answers(written)
    with psycopg.connect(pair.primary) as late:
        late.execute("DELETE FROM knn_data.plants WHERE id < 20")
        with pair.lagging():
            assert answers(ds) == before
            written.upsert(plants(310, seed=1)[300:])
            assert answers(ds) == before
        pair.catch_up()
        assert answers(ds) == answers(written) != before
    pair.catch_up()
    assert answers(ds) == answers(written)
    assert len(ds) == 290


def test_a_client_of_both_keeps_to_one_server(pair, written):
    before = answers(written)
    with pair.lagging(), ThreadPoolExecutor(4) as pool:
        written.delete(range(100))
        after = answers(written)
        for _ in range(4):
            with pgknn.connect(pair.both("load_balance_hosts=random")) as db:
                calls = [pool.submit(answers, db["plants"], algorithm=each) for each in ["auto", "scan"] * 2]
                assert [call.result() for call in calls] in ([before] * 4, [after] * 4)


@pytest.mark.parametrize("options", ["", "target_session_attrs=prefer-standby"])
def test_a_client_of_both_moves_to_the_primary_to_write_and_reads_what_it_wrote(pair, written, options):
    before = answers(written)
    with pair.lagging(), pgknn.connect(pair.both(options)) as db:
        written.delete([0])
        ds = db["plants"]
        assert answers(ds) == before
        ds.delete([1])
        assert answers(ds) == answers(written)
        assert len(ds) == 298
        assert ds.tune(k=[1, 7]).run().trials["k"].tolist() == [1, 7]


def test_a_client_that_asks_for_a_standby_stays_there(pair, written):
    with pgknn.connect(pair.both("target_session_attrs=standby")) as db:
        with pytest.raises(pgknn.ServerError, match="is a standby"):
            db.drop("plants")
        assert len(db["plants"]) == 300


def test_the_manuals_recipe_runs(pair, monkeypatch):
    monkeypatch.chdir(ROOT / "service/pgknn/cli/penguins")
    monkeypatch.setenv("PGKNN_DATABASE_URL", pair.primary)
    monkeypatch.setenv("REPLICA_URL", pair.standby)
    reader = Reader(page := ROOT / "docs/replica.md", psql=None)
    (example,) = examples_of(page.read_text())
    assert reader.run(example) == example.shown
    with reader.names["primary"], reader.names["replica"] as replica:
        assert replica.url == pair.standby
