"""Whether a query is far from all stored rows, so that its neighbours say little about it."""

from pgknn.engine.calibration import Sample, measure_sample, nearest_distances
from pgknn.engine.session import Session
from pgknn.features.codebook import Codebook

SAMPLED_ROWS = 300
ROW_SECURITY_ROWS = 60  # nothing is kept under row-level security, so every call pays for them


def outlier_notes(session: Session, nearest: float, *, voting: bool) -> list[str]:
    """A note if `nearest`, a query's distance to its nearest row, is far beyond what stored rows have."""

    def threshold(sample: Sample) -> float:
        from pgknn.predict.outliers import outlier_threshold

        distances, space = nearest_distances(session, sample, voting=voting), session.space()
        points = space.fill(space.layout.encode(sample.queries, Codebook(), learn=True))
        return outlier_threshold(distances, points, space.metric)

    if nearest == 0:
        return []
    size = ROW_SECURITY_ROWS if session.row_security else SAMPLED_ROWS
    limit = measure_sample(session, "outlier threshold", size, threshold, voting=voting)
    if nearest <= limit:
        return []
    return [
        f"This query is far from all stored rows: the nearest is {nearest:.3g} away, and they seldom lie "
        f"more than {limit:.3g} from each other. Its neighbours may say little about it."
    ]
