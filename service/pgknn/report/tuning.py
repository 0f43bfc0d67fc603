"""How the result of tuning reads."""

import math
from typing import TYPE_CHECKING

from pgknn.imports import importing
from pgknn.report.document import Block, Curve, Facts, Line, Marked, Table, notes
from pgknn.report.wording import assignments, counted, rounded, shown
from pgknn.tuning.trials import Trial, Tuning

if TYPE_CHECKING:
    from pgknn.report.figure import Destination, Picture

MOST_TRIALS = 6
ERRORS = {"accuracy": "error rate", "balanced_accuracy": "balanced error rate"}


def blocks(tuning: Tuning) -> list[Block]:
    chosen = tuning.chosen
    spread = f" ± {shown(rounded(chosen.std, 2))}" if chosen.std > 0 else ""
    facts = {
        "best": _chosen_settings(tuning),
        tuning.scoring: f"{shown(rounded(chosen.score))}{spread}",
        "baseline": f"{shown(rounded(tuning.baseline))}, by ignoring the features",
        "tried": f"{counted(len(tuning.trials), 'candidate')} on {counted(tuning.rows, 'row')}",
        "validation": tuning.validation,
    }
    drawn = curve(tuning)
    return [
        Line(f"{tuning.dataset}: tuning job {tuning.job}", "title"),
        Facts(facts),
        *([drawn] if len(drawn.ks) > 1 and math.isfinite(chosen.score) else []),
        *([_leaders(tuning)] if len(tuning.trials) > 1 else []),
        *notes(tuning.notes),
    ]


def plot(tuning: Tuning, path: "Destination" = None) -> "Picture":
    with importing():
        from pgknn.report.curve_picture import draw

    return draw(curve(tuning)).saved(path)


def curve(tuning: Tuning) -> Curve:
    """The trials that differ from the chosen one in K alone. Accuracy is drawn as error, as textbooks do."""
    trials = tuning.curves()[0]
    start, sign = (1, -1) if tuning.scoring in ERRORS else (0, 1)
    return Curve(
        measure=ERRORS.get(tuning.scoring, tuning.scoring),
        ks=[trial.settings["k"] for trial in trials],
        validation=[start + sign * trial.score for trial in trials],
        spread=[trial.std for trial in trials],
        training=[start + sign * trial.train_score for trial in trials],
        chosen=tuning.chosen.settings["k"],
        title=f"{tuning.dataset}: {_chosen_settings(tuning)}",
    )


def _chosen_settings(tuning: Tuning) -> str:
    telling = {"k", "weights", "metric", "p", "scaling", *tuning.varied}
    return assignments({name: value for name, value in tuning.chosen.settings.items() if name in telling})


def _leaders(tuning: Tuning) -> Table:
    """The chosen trial and its best rivals: other Ks, or where more was varied, each other curve's best."""

    def rank(trial: Trial) -> float:
        if math.isnan(trial.score):
            return math.inf
        return -trial.score if tuning.higher_is_better else trial.score

    own, *others = tuning.curves()
    rivals = [min(each, key=rank) for each in others] or [each for each in own if each != tuning.chosen]
    leaders = [tuning.chosen, *sorted(rivals, key=rank)[: MOST_TRIALS - 1]]
    names = [
        name
        for name, value in tuning.chosen.settings.items()
        if name == "k" or any(each.settings[name] != value for each in leaders)
    ]
    rows = [
        [
            *(each.settings[name] for name in names),
            rounded(each.score),
            rounded(each.std, 2),
            rounded(each.train_score),
        ]
        for each in leaders
    ]
    rows[0] = [Marked(cell) for cell in rows[0]]
    title = "The best K for each of the leading settings" if others else "The leading Ks"
    return Table([*names, tuning.scoring, "std", "training"], rows, title)
