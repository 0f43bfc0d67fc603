from pathlib import Path

import psycopg
import pytest

from pgknn.cli import demo


@pytest.fixture
def line(db):
    """Two classes along a line, in four groups. Row 10 has the wrong label."""
    rows = [{"x": x + x % 3 / 10, "group": x % 4, "side": "ab"[x >= 30 or x == 10]} for x in range(60)]
    return db.create("line", rows, target="side", features=["x"])


def test_tune_pipes_its_trials_and_changes_nothing(cli, line):
    ran = cli(
        "tune", "line", "-k", "1..5..2", "--weights", "uniform,distance", "--run", "--plot", "curve.png"
    )
    tried = {(row["k"], row["weights"]) for row in ran.rows}
    assert tried == {(k, weights) for k in "135" for weights in ("uniform", "distance")}
    assert "error rate by K" in ran.err
    assert Path("curve.png").read_bytes().startswith(b"\x89PNG")
    assert (line.settings.k, line.settings.weights) == (5, "uniform")


def test_tune_passes_on_splits_and_applies(cli, line):
    splits = ["--groups", "group", "--cv", 4, "--scoring", "f1_macro"]
    grid = ["-k", "7,9", "--class-weight", "none,balanced", "--class-weight", "a=1,b=2"]
    result = cli("tune", "line", *splits, *grid, "--run", "--apply", "--json").json
    assert (result["scoring"], len(result["trials"])) == ("f1_macro", 6)
    assert "group" in result["validation"]
    assert line.settings.k == result["best"]["k"]


def test_tune_takes_the_learned_metric_and_softmax_weights(cli, line):
    grid = ["--metric", "learned", "--weights", "softmax,uniform", "-k", 9, "--select", "brier", "--cv", 2]
    assert len(cli("tune", "line", *grid, "--run", "--apply", "--json").json["trials"]) == 2
    assert line.settings.metric == "learned"
    assert list(line.predict([{"x": 20}, {"x": 50}])) == ["a", "b"]


def test_a_detached_job_is_listed_run_applied_and_restored(cli, line):
    id = int(cli("tune", "line", "-k", 3, "--detach").out)
    assert [(job["id"], job["status"]) for job in cli("jobs", "--json").json] == [(id, "queued")]
    assert "still queued" in cli("jobs", "apply", id, status=1).err
    assert cli("jobs", "run", id, "--json").json == cli("jobs", "watch", id, "--json").json
    assert "Applied to line: k=3, " in cli("jobs", "apply", id).err
    assert line.settings.k == 3
    assert "Restored to line: k=5, " in cli("jobs", "restore", id).err
    assert line.settings.k == 5
    assert [job["status"] for job in cli("jobs", "list", "line").rows] == ["done"]


def test_a_cancelled_job_is_a_failure_to_its_watcher(cli, line):
    id = cli("audit", "line", "--detach", "--json").json["id"]
    cli("jobs", "cancel", id)
    assert "cancelled" in cli("jobs", "watch", id, status=1).err
    assert "no job" in cli("jobs", "watch", id + 1, status=1).err


def test_a_bad_picture_name_is_refused_before_the_job_is_queued(cli, line):
    assert "no folder" in cli("tune", "line", "--plot", "nowhere/curve.png", status=1).err
    assert cli("jobs", "--json").json == []


def test_audit_pipes_its_findings(cli, line):
    ran = cli("audit", "line", "--run")
    assert [ran.rows[0][name] for name in ("id", "kind", "suggested")] == ["10", "suspect_label", "a"]
    assert "Suspect labels" in ran.err


def test_index_reports_its_measured_recall(cli, line):
    result = cli("index", "line", "--recall", 0.9, "--run", "--json").json
    assert result["target"] == 0.9
    assert f"{result['recall']:.4f}" in cli("describe", "line").out


@pytest.mark.slow
def test_the_demo_runs_twice_and_spares_a_dataset_with_its_name(cli, db):
    own = db.create(demo.NAME, [{"x": 1}])
    for _ in range(2):
        shown = cli("demo").out
        assert all(part in shown for part in ("error rate by K", "probability", "female", "Try next"))
    assert list(db.datasets()["name"]) == [demo.NAME, f"{demo.NAME}_2"]
    assert own.get([0])["x"].tolist() == [1]


@pytest.mark.slow
def test_the_demo_spares_its_table_once_a_user_has_written_to_it(command, shared_db, monkeypatch):
    monkeypatch.setenv("PGKNN_DATABASE_URL", shared_db.url)
    assert "on a Celery worker" in command("demo").out
    with psycopg.connect(shared_db.url) as connection:
        connection.execute(f"UPDATE {demo.NAME} SET sex = 'unknown' WHERE bird = 1")
    assert f"Attach {demo.NAME}_2" in command("demo").out
    assert shared_db[demo.NAME].get([1])["sex"].tolist() == ["unknown"]
