"""What audit and index jobs return."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from pgknn.report import audit, index
from pgknn.report.document import Block, Viewable
from pgknn.store.server import Server

if TYPE_CHECKING:
    import pandas as pd

    from pgknn.jobs.audit import Audit
    from pgknn.jobs.index import IndexStatus

FINDING = ["id", "kind", "score", "suggested", "target"]


class AuditResult(Viewable):
    """Rows that deserve a second look. `found` counts each kind, even past the job's limit."""

    def __init__(self, server: Server, stored: "Audit") -> None:
        self._result = {name: getattr(stored, name) for name in ("rows", "task", "found", "notes")}
        self._findings = [vars(each) for each in stored.findings]
        self.dataset = stored.dataset
        self.rows, self.found, self.notes = (self._result[name] for name in ("rows", "found", "notes"))

    @cached_property
    def findings(self) -> "pd.DataFrame":
        """Highest score first: id, kind, score, the suggested target and the stored one."""
        import pyarrow as pa

        from pgknn.tables import to_frame

        return to_frame(pa.table({name: [each[name] for each in self._findings] for name in FINDING}))

    def to_dict(self) -> dict[str, Any]:
        return {"dataset": self.dataset, **self._result, "findings": self._findings}

    def _blocks(self) -> list[Block]:
        return audit.blocks(self.dataset, self._result, self._findings)


class IndexResult(Viewable):
    """The columns of `knn.indexes` as attributes: ready, recall, ef_search, changed, speed_up, reason…"""

    def __init__(self, server: Server, stored: "IndexStatus") -> None:
        vars(self).update(vars(stored))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def _blocks(self) -> list[Block]:
        return index.blocks(self.dataset, vars(self))
