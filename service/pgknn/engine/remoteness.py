"""Whether a query is far from all stored rows, so that its neighbours say little about it."""

from pgknn.engine.calibration import Sample, calibrated
from pgknn.engine.codebook import Codebook
from pgknn.engine.routes import path_for
from pgknn.engine.view import View

SAMPLED_ROWS = 300
SECURED_ROWS = 60  # nothing is kept under row-level security, so every call pays for them


def far_notes(view: View, nearest: float, *, voting: bool) -> list[str]:
    """A note if `nearest`, a query's distance to its nearest row, is far beyond the rows' own gaps."""

    def measure(sample: Sample) -> float:
        from pgknn.predict.outliers import fence

        gaps = path_for(view, len(sample.ids)).nearest(sample.queries, 1, sample.ids, voting=voting).distances
        space = view.space
        return fence(
            gaps, space.fill(Codebook().points(space.layout, sample.queries, learn=True)), space.metric
        )

    most = SECURED_ROWS if view.secured else SAMPLED_ROWS
    if nearest == 0 or nearest <= (limit := calibrated(view, "fence", most, measure, voting=voting)):
        return []
    return [
        f"This query is far from all stored rows: the nearest is {nearest:.3g} away, and they seldom lie "
        f"more than {limit:.3g} from each other. Its neighbours may say little about it."
    ]
