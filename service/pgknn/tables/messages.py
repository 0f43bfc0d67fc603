"""Parts of the errors and notes about input."""

from collections.abc import Iterator
from contextlib import contextmanager

from pgknn.errors import InputError


def preview(value: object) -> str:
    """A value as a message quotes it, in at most 60 characters."""
    text = "a blank" if value is None else repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= 60 else text[:59] + "…"


def examples(items: list[str]) -> str:
    """The first three items, and how many more there are."""
    return "; ".join(items[:3]) + (f"; and {len(items) - 3} more" if len(items) > 3 else "")


def with_dataset_name(dataset: str, error: InputError) -> InputError:
    return InputError(f"Dataset {dataset!r}: {error}")


@contextmanager
def naming_dataset(dataset: str) -> Iterator[None]:
    """Put the dataset's name before any `InputError` that the block raises."""
    try:
        yield
    except InputError as error:
        raise with_dataset_name(dataset, error) from error.__cause__
