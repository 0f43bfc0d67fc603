"""k-nearest-neighbour classification, regression and similarity search on rows in Postgres."""

from pgknn.errors import DataWarning, Error, InputError, JobError, NotFoundError, RightsError, ServerError

__all__ = ["DataWarning", "Error", "InputError", "JobError", "NotFoundError", "RightsError", "ServerError"]
