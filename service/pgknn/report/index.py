"""How the state of a pgvector index reads."""

from collections.abc import Mapping
from typing import Any

from pgknn.report.document import Block, Facts, Line


def summary(status: Mapping[str, Any]) -> str:
    measured = ", ".join(f"{name} {value}" for name, value in _measures(status).items())
    return _verdict(status) + (f" ({measured})" if measured else "")


def blocks(dataset: str, status: Mapping[str, Any]) -> list[Block]:
    return [Line(f"Index of {dataset}: {_verdict(status)}", "title"), Facts(_measures(status))]


def _verdict(status: Mapping[str, Any]) -> str:
    return f"{status['status']}. {status['reason']}" if status["reason"] else str(status["status"])


def _measures(status: Mapping[str, Any]) -> dict[str, str]:
    forms = {
        "recall": ("recall", "{:.4f}"),
        "target": ("target", "{:g}"),
        "ef_search": ("ef_search", "{}"),
        "changed": ("predictions changed", "{:.2%}"),
        "speed_up": ("speed-up over the scan", "{:.1f}x"),
    }
    return {
        name: form.format(status[key]) for key, (name, form) in forms.items() if status.get(key) is not None
    }
