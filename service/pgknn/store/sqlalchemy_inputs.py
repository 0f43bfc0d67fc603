"""An application's SQLAlchemy engines and statements, as the text that Postgres takes."""

from functools import cache
from typing import Any
from urllib.parse import quote, urlencode

import sqlalchemy
from psycopg import ProgrammingError, sql
from sqlalchemy.exc import SQLAlchemyError

from pgknn.errors import InputError

DatabaseUrl = str | sqlalchemy.URL | sqlalchemy.Engine
"""A database's URL, as text or as SQLAlchemy has it, or an engine that was made from one."""

Statement = sqlalchemy.SelectBase | sqlalchemy.TextClause | sqlalchemy.FromClause | type
"""A SQLAlchemy `select()` or `text()`, or a `Table` or mapped class for all of its rows."""


def url_text(given: DatabaseUrl) -> str:
    """A libpq URL, with the password. SQLAlchemy's own text leaves spaces and lists of hosts unescaped."""
    if isinstance(given, str):
        return given
    url = getattr(given, "url", given)
    if not isinstance(url, sqlalchemy.URL):
        raise InputError(
            f"A database is given by its URL or a SQLAlchemy engine, and not as a {type(given).__name__}."
        )
    if url.get_backend_name() != "postgresql":
        raise InputError(f"pgknn needs Postgres, and this is a {url.get_backend_name()} database.")
    _, options = _dialect().create_connect_args(url)
    return f"postgresql://?{urlencode(options, quote_via=quote)}"


def statement_text(statement: Statement) -> str:
    """Each bound value becomes a quoted literal, since a source is stored and passed on as text."""
    try:
        if isinstance(statement, sqlalchemy.FromClause | type):
            statement = sqlalchemy.select(statement)
        if isinstance(statement, sqlalchemy.SelectBase | sqlalchemy.TextClause):
            return str(statement.compile(dialect=_dialect(), compile_kwargs={"literal_binds": True}))
    except (SQLAlchemyError, ProgrammingError) as error:
        raise InputError(f"The statement cannot be written as SQL: {error}") from None
    raise InputError(
        "A Query takes a SELECT, a table's name, or a SQLAlchemy select(), Table or mapped class, "
        f"and not a {type(statement).__name__}."
    )


@cache
def _dialect() -> sqlalchemy.Dialect:
    """It is imported on first use, since few programs need it."""
    from sqlalchemy.dialects.postgresql.psycopg import PGCompiler_psycopg, PGDialect_psycopg

    class Compiler(PGCompiler_psycopg):
        """SQLAlchemy can write only a few types as literals. psycopg writes any that it could bind."""

        def render_literal_bindparam(self, bindparam: Any, *arguments: Any, **options: Any) -> Any:
            # SQLAlchemy would write NULL. From 2.1 on it keeps the values of params() apart.
            if bindparam.required and bindparam.key not in getattr(self, "_collected_params", ()):
                raise InputError(f"The parameter {bindparam.key!r} has no value. Give it one with params().")
            return super().render_literal_bindparam(bindparam, *arguments, **options)  # type: ignore[no-untyped-call]

        def render_literal_value(self, value: Any, type_: Any) -> str:
            stored = type_.dialect_impl(self.dialect)
            process = stored.bind_processor(self.dialect)
            literal = f"({sql.quote(process(value) if process else value)})"
            while isinstance(stored, sqlalchemy.TypeDecorator):
                stored = stored.impl_instance
            return self.render_bind_cast(type_, stored, literal) if stored.render_bind_cast else literal  # type: ignore[no-untyped-call]

    # In this style a percent sign is not doubled.
    dialect = PGDialect_psycopg(paramstyle="named")  # type: ignore[no-untyped-call]
    dialect.statement_compiler = Compiler
    return dialect
