"""Blocks as HTML. It sets few colours, so that it reads on light and dark themes."""

from base64 import b64encode
from collections.abc import Sequence
from html import escape

from pgknn.imports import importing
from pgknn.report.blocks import (
    Amount,
    Block,
    Highlight,
    Imputed,
    KeyValues,
    Line,
    Share,
    Table,
    ValidationCurve,
)
from pgknn.report.formatting import format_value, printable

STYLES = {
    "title": "font-weight:600;font-size:1.1em",
    "plain": "",
    "muted": "opacity:.65",
    "note": "border-left:3px solid #e69f00;padding-left:.6em",
}
MAX_COLUMNS = 60
BAR_PIXELS = 120


def render(blocks: Sequence[Block]) -> str:
    # These classes keep MathJax from reading the text between two dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(_block, blocks))}</div>'


def _block(block: Block) -> str:
    match block:
        case Line(text, style):
            return f'<p style="margin:.4em 0;{STYLES[style]}">{escape(printable(text))}</p>'
        case KeyValues(values):
            return _table(
                [
                    _tag("th", escape(name)) + _tag("td", escape(format_value(value, 1000)))
                    for name, value in values.items()
                    if value is not None
                ]
            )
        case Table():
            return _titled_table(block)
        case ValidationCurve():
            with importing():
                from pgknn.report.curve_picture import draw

            picture = b64encode(draw(block)._repr_png_()).decode()
            return (
                f'<img alt="{escape(block.measure)} by K" width="640" src="data:image/png;base64,{picture}">'
            )


def _titled_table(table: Table) -> str:
    columns = range(min(len(table.header), MAX_COLUMNS))
    numeric = [table.is_numeric(column) for column in columns]
    header = "".join(_tag("th", _cell(table.header[column]), numeric[column]) for column in columns)
    rows = [
        "".join(_tag("td", _cell(row[column]), numeric[column]) for column in columns) for row in table.rows
    ]
    html = _table([header, *rows])
    if table.title:
        html = f'<p style="margin:.8em 0 0;font-weight:600">{escape(printable(table.title))}</p>{html}'
    footer = table.footer(len(table.header) - len(columns))
    return html + _block(Line(footer, "muted")) if footer else html


def _table(rows: list[str]) -> str:
    return f'<table style="margin:.3em 0">{"".join(f"<tr>{row}</tr>" for row in rows)}</table>'


def _tag(name: str, content: str, numeric: bool = False) -> str:
    return f'<{name} style="text-align:{"right" if numeric else "left"};padding:.2em .6em">{content}</{name}>'


def _cell(value: object) -> str:
    match value:
        case Share(share):
            bar = f"display:inline-block;height:.7em;width:{share * BAR_PIXELS:.0f}px;background:#56b4e9"
            return (
                f'<span style="display:inline-block;width:4em">{share:.1%}</span><span style="{bar}"></span>'
            )
        case Amount(text, beside, is_result):
            style = f"display:inline-block;min-width:{len(text) + 1}ch{';font-weight:600' * is_result}"
            before = f'<span style="{STYLES["muted"]}">{escape(printable(beside))}</span>' if beside else ""
            return f'{before}<span style="{style}">{escape(text.strip())}</span>'
        case Imputed(inner):
            return f'<i title="filled in for a missing value">*{escape(format_value(inner))}</i>'
        case Highlight(inner):
            return f"<b>{escape(format_value(inner))}</b>"
    return escape(format_value(value))
