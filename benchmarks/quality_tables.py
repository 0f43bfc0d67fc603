"""The public tables on which prediction quality is measured, and their splits."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

MOST_ROWS = 20_000
TEST_SHARE = 0.25


@dataclass(frozen=True)
class Table:
    file: str
    target: str  # the columns of a file with no header are named 1, 2, 3 and so on
    has_classes: bool
    separator: str = ","
    unused: tuple[str, ...] = ()  # row numbers, names and free text

    def read(self, folder: Path) -> pd.DataFrame:
        has_header = not self.target.isdecimal()
        frame = pd.read_csv(
            folder / self.file,
            sep=self.separator,
            header=0 if has_header else None,
            skipinitialspace=True,
            na_values="?",
        )
        if not has_header:
            frame.columns = pd.Index([str(number + 1) for number in range(frame.shape[1])])
        return frame.drop(columns=list(self.unused)).dropna(subset=[self.target])


HEADLINE = {
    "letter": Table("letter.csv", "lettr", True),
    "magic_gamma": Table("magic_gamma.csv.gz", "label", True),
    "adult": Table("adult_train.csv.gz", "15", True),
    "bank_marketing": Table("bank_marketing.csv", "y", True, ";"),
    "phoneme": Table("phoneme.csv", "6", True),
    "california_housing": Table("california_housing.csv.gz", "median_house_value", False),
    "diamonds": Table("diamonds.csv.gz", "price", False),
    "concrete": Table("concrete.csv", "strength", False),
    "abalone": Table("abalone.csv", "9", False),
    "winequality_white": Table("winequality_white.csv", "quality", False, ";"),
    "ames": Table("ames.csv", "SalePrice", False, unused=("Order", "PID")),
}
OTHERS = {
    "wine": Table("wine.csv", "14", True),
    "breast_cancer": Table("breast_cancer_wdbc.csv", "diagnosis", True, unused=("id",)),
    "sonar": Table("sonar.csv", "61", True),
    "ionosphere": Table("ionosphere.csv", "35", True),
    "german_credit": Table("german_credit.csv", "21", True),
    "titanic": Table("titanic.csv", "survived", True, unused=("name", "ticket", "cabin")),
    "optdigits": Table("optdigits_train.csv", "65", True),
    "pendigits": Table("pendigits_train.csv", "17", True),
    "auto_mpg": Table("auto_mpg.csv", "mpg", False, unused=("car_name",)),
    "beijing_pm25": Table("beijing_pm25.csv.gz", "pm2.5", False, unused=("No",)),
}
TABLES = HEADLINE | OTHERS


def split(frame: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Training and test rows."""
    rows = frame.iloc[np.random.default_rng(seed).permutation(len(frame))[:MOST_ROWS]].reset_index(drop=True)
    tested = int(TEST_SHARE * len(rows))
    return rows.iloc[tested:], rows.iloc[:tested]


def error(truth: pd.Series, predicted: np.ndarray, has_classes: bool) -> float:
    """The error rate, or the RMSE."""
    actual = truth.to_numpy()
    return float(np.mean(actual != predicted) if has_classes else np.sqrt(np.mean((actual - predicted) ** 2)))
