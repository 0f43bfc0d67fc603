"""House prices from five facts, and batches with many gaps: `python -m benchmarks --data FOLDER partial`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.quality_tables import TABLES, error, split
from benchmarks.timing import duration, print_table, timed
from pgknn import Database, Dataset

AMES = TABLES["ames"]
FACTS = (
    ["Gr Liv Area", "Overall Qual", "Year Built", "Neighborhood", "Total Bsmt SF"],
    ["Gr Liv Area", "Overall Qual", "Year Built", "Neighborhood", "Garage Cars"],
    ["Gr Liv Area", "Overall Qual", "Year Built", "Lot Area", "Full Bath"],
    ["Gr Liv Area", "Neighborhood", "Year Built", "Lot Area", "Bedroom AbvGr"],
)
CONFIDENCE = 0.9
BLANKED_SHARE = 0.1


def run(db: Database, folder: Path, repeats: int, matching: str) -> None:
    """The errors come from seeded data, and each time is of a first call, so `repeats` plays no part."""
    if matching not in "partial ames":
        return
    training, test = split(AMES.read(folder), 0)
    ds = db.create("partial", training, target=AMES.target, task="regression", index=False, replace=True)
    facts, batches = list(from_facts(ds, test, "untuned")), [many_gaps(ds, test, "untuned")]
    ds.tune().wait().apply()
    facts += from_facts(ds, test, "tuned")
    batches.append(many_gaps(ds, test, "tuned"))
    db.drop("partial")
    print_table(["ames", "facts", "RMSE", "coverage at 0.9", "same by features="], facts)
    print_table(
        ["ames", "patterns", "RMSE", "coverage at 0.9", "predict", "if complete", "intervals"], batches
    )


def from_facts(ds: Dataset, test: pd.DataFrame, state: str) -> Iterator[list[str]]:
    """The other features are null."""
    for facts in FACTS:
        answers = ds.predict_details(test[facts].reindex(columns=ds.features), CONFIDENCE)
        named = ds.predict_details(test[facts], CONFIDENCE, features=facts)
        is_same = np.allclose(answers, named)
        yield [state, ", ".join(facts), *judged(test, answers), "yes" if is_same else "NO"]


def many_gaps(ds: Dataset, test: pd.DataFrame, state: str) -> list[str]:
    """Each value is null by chance, so nearly every query has a pattern of its own."""
    rows = test[ds.features]
    blanked = rows.mask(np.random.default_rng(0).random(rows.shape) < BLANKED_SHARE)
    complete = rows.fillna(rows.mode().iloc[0])
    ds.predict(complete)
    seconds = [timed(lambda each=each: ds.predict(each))[0] for each in (blanked, complete)]  # type: ignore[misc]
    calibrating, answers = timed(lambda: ds.predict_details(blanked, CONFIDENCE))
    patterns = len(blanked.isna().drop_duplicates())
    return [state, f"{patterns:,}", *judged(test, answers), *map(duration, [*seconds, calibrating])]


def judged(test: pd.DataFrame, answers: pd.DataFrame) -> list[str]:
    truth = test[AMES.target]
    covered = np.mean((answers["low"] <= truth) & (truth <= answers["high"]))
    return [f"{error(truth, answers['prediction'].to_numpy(), False):,.0f}", f"{covered:.3f}"]
