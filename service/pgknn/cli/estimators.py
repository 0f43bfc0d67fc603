"""The verb that writes a dataset as a scikit-learn estimator."""

import pickle
import secrets
from pathlib import Path
from typing import Annotated, Any

import typer

import pgknn
from pgknn.cli import output
from pgknn.cli.options import Name, open_dataset
from pgknn.cli.settings import with_settings


@with_settings(without=["memory_limit"])
def to_estimator(
    name: Name,
    file: Annotated[Path, typer.Argument(metavar="FILE", dir_okay=False, help="For pickle.load.")],
    *,
    settings: dict[str, Any],
) -> None:
    """Write a scikit-learn estimator that needs no database."""
    if str(file) == "-":
        raise typer.BadParameter("name a FILE, such as model.pkl.")
    with open_dataset(name) as dataset:
        try:
            estimator = dataset.to_estimator(**settings)
        except ImportError as error:
            raise pgknn.InputError(str(error)) from None
    real = file.expanduser().resolve()
    partial = real.with_name(f".{secrets.token_hex(8)}.partial")  # so that a failure leaves the old file
    try:
        partial.touch(real.stat().st_mode & 0o777 if real.exists() else 0o666, exist_ok=False)
        with partial.open("wb") as stream:
            pickle.dump(estimator, stream, protocol=5)
        partial.replace(real)
    except OSError as error:
        raise pgknn.InputError(f"Cannot write {str(file)!r}: {error.strerror or error}.") from None
    finally:
        if partial.exists():
            partial.unlink()
    output.message(f"Wrote {file}.")
