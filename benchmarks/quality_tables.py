"""The public tables on which prediction quality is measured, and their splits."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

MOST_ROWS = 20_000
TEST_SHARE = 0.25


@dataclass(frozen=True)
class PublicTable:
    file: str
    target: str  # the columns of a file with no header are named 1, 2, 3 and so on
    has_classes: bool
    separator: str = ","
    unused: tuple[str, ...] = ()  # row numbers, names and free text
    in_time_order: bool = False  # the file is, so its later rows are the test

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
    "letter": PublicTable("letter.csv", "lettr", True),
    "magic_gamma": PublicTable("magic_gamma.csv.gz", "label", True),
    "adult": PublicTable("adult_train.csv.gz", "15", True),
    "bank_marketing": PublicTable("bank_marketing.csv", "y", True, ";"),
    "phoneme": PublicTable("phoneme.csv", "6", True),
    "california_housing": PublicTable("california_housing.csv.gz", "median_house_value", False),
    "diamonds": PublicTable("diamonds.csv.gz", "price", False),
    "concrete": PublicTable("concrete.csv", "strength", False),
    "abalone": PublicTable("abalone.csv", "9", False),
    "winequality_white": PublicTable("winequality_white.csv", "quality", False, ";"),
    "ames": PublicTable("ames.csv", "SalePrice", False, unused=("Order", "PID")),
}
OTHERS = {
    "wine": PublicTable("wine.csv", "14", True),
    "breast_cancer": PublicTable("breast_cancer_wdbc.csv", "diagnosis", True, unused=("id",)),
    "sonar": PublicTable("sonar.csv", "61", True),
    "ionosphere": PublicTable("ionosphere.csv", "35", True),
    "german_credit": PublicTable("german_credit.csv", "21", True),
    "titanic": PublicTable("titanic.csv", "survived", True, unused=("name", "ticket", "cabin")),
    "optdigits": PublicTable("optdigits_train.csv", "65", True),
    "pendigits": PublicTable("pendigits_train.csv", "17", True),
    "auto_mpg": PublicTable("auto_mpg.csv", "mpg", False, unused=("car_name",)),
    "beijing_pm25": PublicTable("beijing_pm25.csv.gz", "pm2.5", False, unused=("No",), in_time_order=True),
}
TABLES = HEADLINE | OTHERS
SMALL = ("sonar", "ionosphere", "german_credit", "titanic", "auto_mpg")
DEVELOPMENT = (
    "letter",
    "adult",
    "california_housing",
    "concrete",
    "ames",
    "sonar",
    "german_credit",
    "auto_mpg",
)
"""The tables on which the learned metric's constants were settled."""


def split(
    frame: pd.DataFrame, seed: int, *, in_time_order: bool = False
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Training and test rows."""
    drawn = np.random.default_rng(seed).permutation(len(frame))[:MOST_ROWS]
    rows = frame.iloc[np.sort(drawn) if in_time_order else drawn].reset_index(drop=True)
    tested = int(TEST_SHARE * len(rows))
    return (
        (rows.iloc[:-tested], rows.iloc[-tested:])
        if in_time_order
        else (rows.iloc[tested:], rows.iloc[:tested])
    )


def error(truth: pd.Series, predicted: np.ndarray, has_classes: bool) -> float:
    """The error rate, or the RMSE."""
    actual = truth.to_numpy()
    return float(np.mean(actual != predicted) if has_classes else np.sqrt(np.mean((actual - predicted) ** 2)))
