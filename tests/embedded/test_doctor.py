from pgknn.embedded.doctor import examine
from tests.services import free_port


def verdicts(url):
    return {check.name: check.status for check in examine(url)}


def test_a_migrated_database_lacks_only_a_worker(stack, url, monkeypatch):
    monkeypatch.setenv("PGKNN_BROKER_URL", stack.start_broker())
    found = verdicts(url)
    assert (found["schema"], found["workers"], found["redis"]) == ("ok", "warn", "ok")


def test_an_empty_database_is_reported_and_left_empty(bare_url):
    for _ in range(2):
        found = verdicts(bare_url)
        assert (found["pgvector"], found["schema"]) == ("warn", "warn")


def test_servers_out_of_reach_fail_without_showing_passwords(monkeypatch):
    address = f"127.0.0.1:{free_port()}"
    for password in ("hunter2", "hunter2/x"):
        monkeypatch.setenv("PGKNN_BROKER_URL", f"redis://:{password}@{address}/0")
        checks = examine(f"postgresql://someone:hunter2@{address}/db")
        assert [(check.name, check.status) for check in checks] == [("postgres", "fail"), ("redis", "fail")]
        assert "hunter2" not in repr(checks)
