"""The constants that the SQL shares with Python. A migration puts each in the place of `@its_name@`."""

import json
from functools import cache

from psycopg import sql

from pgknn.features import limits, schema, settings
from pgknn.predict import constants


@cache
def sql_constants() -> dict[str, str]:
    """SQL for each. A whole number also comes as `@its_name:,@`, with thousands separators, for messages."""
    values = {
        **{name.lower(): value for name, value in (vars(limits) | vars(constants)).items() if name.isupper()},
        "max_magnitude": schema.MAX_MAGNITUDE,
        "na_words": list(schema.NA_WORDS),
        "default_settings": json.dumps(settings.DEFAULTS),
        "setting_choices": json.dumps(settings.CHOICES),
        "default_k": settings.DEFAULT_K,
        "learned_k": settings.LEARNED_K,
        "max_k": settings.MAX_K,
        "min_class_weight": settings.MIN_CLASS_WEIGHT,
    }
    grouped = {f"{name}:,": f"{value:,}" for name, value in values.items() if isinstance(value, int)}
    return {name: _literal(value) for name, value in values.items()} | grouped


def _literal(value: object) -> str:
    if isinstance(value, int | float):
        return str(value).replace("e+", "e")
    return sql.Literal(value).as_string().strip()
