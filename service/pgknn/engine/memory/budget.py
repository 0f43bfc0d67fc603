"""How `memory_limit` is spent. It goes by counts alone, so clients with room choose the same path."""

from dataclasses import dataclass

from pgknn import machine
from pgknn.engine.memory.counts import RowCounts
from pgknn.features.info import DatasetInfo
from pgknn.features.settings import Settings

AXIS_BYTES = 4.3  # in the largest search structure: a float32, and a share of the nodes above it
BOOKKEEPING_BYTES = 48  # a row's id, target and place in that structure
TEXT_ID_BYTES = 72  # a str object, beside its characters
USUAL_ID_BYTES = 40  # of a text id, until the rows are read
TEXT_ID_COPIES = 3  # it also passes through Arrow, to be sorted or filtered
MASK_BYTES = 16  # a row's share of a filter that hides rows instead of copying them

MOST_PATCHED = 20_000
SMALL_SHARE = 1 / 32
"""There is always room to copy this share of the rows twice: for a filter, and for those with a target."""

COPIES = 6
"""The rows, copies for filters, their labelled rows, and a fold of the tail need this many times as much."""


def memory_allowed(settings: Settings) -> int:
    """`memory_limit`, which all clients share, but at most half of what this one's container may use."""
    return int(min(settings.memory_limit, machine.memory_limit() / 2))


def most_patched(rows: int) -> int:
    """The rows that writes may add to or hide among so many cached ones, before all are laid out again."""
    return min(MOST_PATCHED, rows // 16)


def memory_needed(info: DatasetInfo, rows: int, id_bytes: int) -> float:
    """The bytes that a client would keep of so many rows, whose text ids take `id_bytes` in UTF-8."""
    layout, schema = info.layout, info.schema
    each = layout.row_bytes + layout.number_axes + AXIS_BYTES * layout.width + BOOKKEEPING_BYTES
    if learned := info.learned_metric:  # the rows are kept in both spaces, and searched in that one
        each += 8 * learned.outputs + AXIS_BYTES * max(learned.dims - layout.width, 0)
    if schema.id_column.type == "text":
        each += TEXT_ID_BYTES + TEXT_ID_COPIES * id_bytes / max(rows, 1)
    return each * (rows * (1 + 2 * SMALL_SHARE) + most_patched(rows))


def estimated_memory(info: DatasetInfo, rows: int) -> float:
    """As `memory_needed`, for rows whose ids are not yet known."""
    return memory_needed(info, rows, USUAL_ID_BYTES * rows)


@dataclass(frozen=True)
class Budget:
    """What `limit` leaves for copies, once the `needed` bytes of so many `rows` are taken."""

    rows: int
    needed: float
    limit: int

    @classmethod
    def of(cls, info: DatasetInfo, counts: RowCounts, limit: int) -> "Budget":
        return cls(counts.rows, memory_needed(info, counts.rows, counts.id_bytes), limit)

    @property
    def is_ample(self) -> bool:
        """Whether all the rows may be copied."""
        return COPIES * self.needed <= self.limit

    @property
    def filtered_rows(self) -> float:
        """How many rows the copies for filters may hold together."""
        return self.rows * min(1, SMALL_SHARE + self._spare / 2)

    @property
    def labelled_share(self) -> float:
        """The share of rows up to which those with a target are copied. It moves in steps, to move seldom."""
        steps = (1 - SMALL_SHARE, 1 / 2, 1 / 8)
        return next((step for step in steps if step <= self._spare / 4), SMALL_SHARE)

    @property
    def _spare(self) -> float:
        return self.limit / max(self.needed, 1) - 1

    @property
    def mask_rows(self) -> float:
        """How many copied rows a mask weighs as much as."""
        return MASK_BYTES * self.rows**2 / max(self.needed, 1)
