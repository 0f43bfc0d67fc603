"""Integer codes for categories."""

from collections import defaultdict
from collections.abc import Iterable

UNSEEN = -1
"""The code of a query's category that no stored row has."""


def _numbering() -> dict[object, int]:
    """A missing key gets the next number in one step, so that no two threads give out the same."""
    codes: defaultdict[object, int] = defaultdict()
    codes.default_factory = codes.__len__
    return codes


class Codebook:
    """A code for each category met so far. It only grows, so successive versions of the rows share one."""

    def __init__(self) -> None:
        self._codes: defaultdict[str, dict[object, int]] = defaultdict(_numbering)

    def encode(self, feature: str, categories: Iterable[object], *, learn: bool) -> list[int]:
        """A new category gets the next code if `learn` is true, and UNSEEN if not."""
        codes = self._codes[feature]
        if learn:
            return [codes[each] for each in categories]
        return [codes.get(each, UNSEEN) for each in categories]

    def code(self, feature: str, category: object) -> int | None:
        """The code of a category, or of the missing value, that some row has had."""
        return self._codes[feature].get(category)

    def categories(self, feature: str) -> list[object]:
        """In the order of their codes."""
        return list(self._codes[feature])
