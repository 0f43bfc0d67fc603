"""Route support tickets to each tenant's own teams, straight from the application's table.

    python examples/ticket_routing.py banking77.npz

The file has the arrays x_train, y_train, x_test and y_test: the embeddings and intents of earlier and of
later messages, such as BANKING77 (Casanueva et al. 2020, PolyAI, CC BY 4.0) under all-MiniLM-L6-v2.
The tenants and their teams are made up.
"""

import sys
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
from pgvector.sqlalchemy import VECTOR
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import DateTime, ForeignKey, create_engine, insert, select, text
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

import pgknn

TENANTS, TEAMS_EACH = 50, 6
SURE = 0.9  # a ticket that is less likely to be routed rightly goes to a person

messages = np.load(sys.argv[1])
random = np.random.default_rng(0)


class Base(DeclarativeBase):
    pass


class Team(Base):
    __tablename__ = "example_teams"
    id: Mapped[int] = mapped_column(primary_key=True)


class Ticket(Base):
    __tablename__ = "example_tickets"
    id: Mapped[int] = mapped_column(primary_key=True)
    tenant_id: Mapped[int] = mapped_column(index=True)
    created_at: Mapped[datetime] = mapped_column(DateTime(timezone=True))
    embedding: Mapped[np.ndarray | None] = mapped_column(VECTOR(messages["x_train"].shape[1]))
    team_id: Mapped[int | None] = mapped_column(ForeignKey(Team.id))


# Each tenant divides the intents among its teams in a way of its own.
intents = np.unique(messages["y_train"])
team_for = TEAMS_EACH * np.arange(TENANTS)[:, None] + random.integers(
    TEAMS_EACH, size=(TENANTS, len(intents))
)


def tickets(part, start):
    """A minute apart, each with the team that it belongs to."""
    order = random.permutation(len(messages[f"y_{part}"]))
    tenants = random.integers(TENANTS, size=len(order))
    columns = {
        "tenant_id": tenants,
        "created_at": [start + timedelta(minutes=n) for n in range(len(order))],
        "embedding": list(messages[f"x_{part}"][order].astype(np.float32)),
        "team_id": team_for[tenants, intents.searchsorted(messages[f"y_{part}"][order])],
    }
    return pd.DataFrame(columns)


earlier = tickets("train", datetime(2026, 1, 1, tzinfo=UTC))
later = tickets("test", datetime(2026, 6, 1, tzinfo=UTC))
right_teams = later.pop("team_id")

db = pgknn.connect()
engine = create_engine("postgresql+psycopg://", connect_args=conninfo_to_dict(db.url))
Base.metadata.drop_all(engine)
Base.metadata.create_all(engine)
with engine.begin() as app:
    app.execute(insert(Team), [{"id": id} for id in range(TENANTS * TEAMS_EACH)])
    app.execute(insert(Ticket), earlier.to_dict("records"))

# Attach and tune. The tune judges later tickets by earlier ones of the same tenant.
routing = db.attach(
    "example_routing",
    Ticket,
    target="team_id",
    features=["embedding"],
    partition_by="tenant_id",
    time="created_at",
    replace=True,
)
tuned = routing.tune().wait()
tuned.apply()

# Route a ticket inside the transaction that inserts it. An unsure one gets no team, and waits for a person.
ROUTE = text("""
    UPDATE example_tickets SET team_id = answer.prediction::int
    FROM example_tickets ticket, knn.predict_details('example_routing', ticket) answer
    WHERE ticket.id = :id AND example_tickets.id = :id AND answer.probability >= :sure
""")
first, backlog = later[:40], later[40:]
for values in first.to_dict("records"):
    with Session(engine) as session, session.begin():
        session.add(ticket := Ticket(**values))
        session.flush()
        session.execute(ROUTE, {"id": ticket.id, "sure": SURE})

# A job suggests teams for all that wait, a backlog included.
with engine.begin() as app:
    app.execute(insert(Ticket), backlog.to_dict("records"))
waiting = pgknn.Query(select(Ticket).where(Ticket.team_id.is_(None)))
routing.predict_into("example_suggestions", waiting, replace=True).wait()

# How did it do?
OUTCOME = """
    SELECT team_id AS routed, prediction, probability
    FROM example_tickets LEFT JOIN example_suggestions USING (id) ORDER BY id OFFSET :earlier
"""
outcome = pd.read_sql(text(OUTCOME), engine, params={"earlier": len(earlier)}).assign(team=right_teams)
routed, suggested = outcome.dropna(subset="routed"), outcome.dropna(subset="prediction")
suggested = suggested.assign(right=suggested["prediction"] == suggested["team"])
sure = suggested[suggested["probability"] > SURE]
print(f"Routed {len(routed)} of {len(first)} at once, {sum(routed['routed'] == routed['team'])} rightly.")
print(f"The tune promised {tuned.best_score:.3f}, and later tickets gave {suggested['right'].mean():.3f}.")
for name, rows in {"All suggestions": suggested, f"Those over {SURE}": sure}.items():
    probability, right = rows[["probability", "right"]].mean()
    print(f"{name}: {len(rows):,}, with a mean probability of {probability:.3f}; {right:.3f} were right.")

db.drop("example_routing")
with engine.begin() as app:
    app.execute(text("DROP TABLE example_suggestions"))
Base.metadata.drop_all(engine)
engine.dispose()
