"""With a worker, a large attached table gets its encoded vectors, which follow its migrations too."""

import pytest

from tests.services import eventually

NEAREST = (
    "SELECT array_agg(n.id) FROM public.cases c, knn.neighbors('cases', c, exact => true) n WHERE c.n < 9"
)


@pytest.fixture
def sql(shared_url, sessions):
    session = sessions(shared_url)
    yield session
    session("SELECT knn.drop('cases'); DROP TABLE public.cases")


@pytest.mark.slow
def test_a_worker_stores_each_migration_and_answers_stay_exact(shared_db, sql):
    sql("""CREATE TABLE public.cases (shop int, n int, x float8, e real[], note text, PRIMARY KEY (shop, n));
           INSERT INTO public.cases SELECT i % 3, i, sin(i), ARRAY[cos(i * i), sin(3 * i)]
           FROM generate_series(1, 2500) i;
           INSERT INTO public.cases VALUES (1, 9001, 'NaN', '{0,0}'), (1, 9002, 0, '{0}')""")
    ds = shared_db.attach("cases", "public.cases", features=["x", "e"], partition_by="shop", k=3)
    is_settled = """SELECT knn._due_upkeep(d) = '{}'
                        AND description ->> 'attached' = knn._column_signature(relation)
                    FROM knn._datasets d JOIN knn._encodings e ON e.dataset = uuid WHERE name = 'cases'"""

    def assert_exact():
        ids = sql.rows("SELECT shop, n FROM public.cases WHERE n < 9")
        found = ds.neighbors_of(ids, algorithm="brute", k=2).ids.tolist()
        assert sql(NEAREST) == [
            f"({shop},{n})" for own, near in zip(ids, found, strict=True) for shop, n in [own, *near]
        ]

    for migration in ["DROP note", "RENAME x TO z", "ALTER z TYPE numeric USING z ^ 3 * 100"]:
        eventually(lambda: sql(is_settled))
        assert_exact()
        sql(f"ALTER TABLE public.cases {migration}")
        assert_exact()
    eventually(lambda: sql(is_settled))
    assert_exact()
