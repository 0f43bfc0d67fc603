import pytest

from pgknn.store.server import parse_url


@pytest.mark.parametrize(
    "given",
    [
        "postgresql+psycopg://ann:s%40cret@db.invalid:6432/shop?sslmode=require",
        "postgresql://ann@[::1]/shop?password=s%40cret",
        "host='/run/my db' user='a b' password=s@cret dbname=x/y",
        "postgresql://ann:s%40cret@a.invalid:1,b.invalid:2/shop",
    ],
)
def test_a_url_loses_its_password_and_nothing_else(command, monkeypatch, given):
    monkeypatch.setenv("PGKNN_DATABASE_URL", given)
    ran = command("url")
    assert "cret" not in ran.out + ran.err
    assert parse_url(ran.out.strip()) | {"password": "s@cret"} == parse_url(given)


def test_an_unreachable_server_is_a_message_without_the_password(command, monkeypatch, tmp_path):
    monkeypatch.setenv("PGKNN_DATABASE_URL", f"postgresql://ann:hunter2@/shop?host={tmp_path}")
    ran = command("datasets", status=1)
    assert not ran.out
    assert ran.err.startswith("Error: ")
    assert "hunter2" not in ran.err
    assert "Traceback" not in ran.err


def test_doctor_fails_when_the_database_is_unreachable(command, monkeypatch, tmp_path):
    monkeypatch.setenv("PGKNN_DATABASE_URL", f"postgresql:///shop?host={tmp_path}")
    assert command("doctor", "--json", status=1).json[0]["status"] == "fail"
