"""A row's neighbours come only from its own partition, on every interface."""

import numpy as np
import pytest

import pgknn

SIZES = {"Acme": 40, "acme": 25, "NA": 2, "solo": 1, None: 3}


def tickets(task):
    """Each tenant has labels of its own, and all share one region of the space."""
    rng = np.random.default_rng(0)
    tenants = rng.permutation(np.repeat(np.array(list(SIZES), object), list(SIZES.values())))
    return [
        {
            "id": id,
            "tenant": tenant,
            "x": int(rng.integers(6)),
            "z": float(rng.normal()),
            "color": str(rng.choice(["red", "blue"])),
            "y": f"{list(SIZES).index(tenant)}-{rng.choice(3, p=[0.6, 0.3, 0.1])}"
            if task == "classification"
            else float(rng.normal()),
        }
        for id, tenant in enumerate(tenants)
    ]


QUERIES = [
    {"tenant": tenant, "x": x, "z": 0.3 * x - 1, "color": "red"}
    for x in (1, 4)
    for tenant in (*SIZES, "ACME", "nobody")
]


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize(
    "options", [{}, {"k": 30, "ties": "first"}, {"where": {"color": "blue"}, "weights": "distance"}]
)
@pytest.mark.slow
def test_a_batch_across_partitions_gets_what_a_filter_on_each_would_give(create, db, adapter, task, options):
    rows = tickets(task)
    ds = create(rows, target="y", partition_by="tenant")
    name = f"filtered_{task}"
    if name not in db:
        db.create(name, rows, target="y", exclude="tenant", categorical="tenant")
    filtered, expected = adapter("scan", db[name]), []
    for query in QUERIES:
        where = options.get("where", {}) | {"tenant": query["tenant"] or "nobody"}
        ((prediction, (ids, distances), votes),) = filtered.answers(
            [query], task, **options | {"where": where}
        )
        expected.append(
            (pytest.approx(prediction), (ids, pytest.approx(distances)), votes and pytest.approx(votes))
        )
    assert ds.answers(QUERIES, task, **options) == expected
    assert [len(ids) for _, (ids, _), _ in expected[4:7]] == [0, 0, 0]


def test_a_stored_row_is_left_out_and_finds_only_its_own_partition(create):
    rows = tickets("classification")
    ds = create(rows, target="y", partition_by="tenant")
    firsts = [next(row for row in rows if row["tenant"] == tenant) for tenant in SIZES]
    for row, ids in zip(firsts, ds.neighbors_of(*(row["id"] for row in firsts), k=99), strict=True):
        others = {each["id"] for each in rows if row["tenant"] and each["tenant"] == row["tenant"]} - {
            row["id"]
        }
        assert sorted(ids) == sorted(others)


def test_classes_are_balanced_within_each_partition(create):
    rows = [{"t": 1, "x": 0.0, "y": label} for label in "aaab"] + [
        {"t": 2, "x": 0.0, "y": label} for label in "abbbbb"
    ]
    ds = create(rows, target="y", partition_by="t", class_weight="balanced", k=6)
    halves = pytest.approx({"a": 0.5, "b": 0.5})
    assert ds.votes({"t": 1, "x": 0}, {"t": 2, "x": 0}) == [halves, halves]
    weighed = ds.votes({"t": 1, "x": 0}, {"t": 2, "x": 0}, class_weight={"a": 5})
    assert weighed == [pytest.approx({"a": 15 / 16, "b": 1 / 16}), halves]


def test_a_query_without_its_partition_is_refused_by_name(create):
    ds = create(tickets("classification"), target="y", partition_by="tenant")
    with ds.raises(pgknn.InputError, "'tenant'.*partition column|partition column 'tenant'"):
        ds.predict({"x": 1, "z": 0.5, "color": "red"})


def test_no_partition_lends_another_its_spelling(create):
    rows = [
        {"t": 1, "color": "Red", "y": "Billing"},
        {"t": 1, "color": "Red", "y": "Billing"},
        {"t": 2, "color": "red", "y": "billing"},
        {"t": 2, "color": "blue", "y": "sales"},
    ]
    ds = create(rows, target="y", partition_by="t", k=1)
    assert ds.predict({"t": 2, "color": "red"}, {"t": 1, "color": "red"}) == ["billing", "Billing"]
    assert ds.distances({"t": 2, "color": "red"}, {"t": 2, "color": "BLUE"}) == [[0], [1]]
