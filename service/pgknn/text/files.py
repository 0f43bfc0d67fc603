"""A sentence model's files, from Hugging Face or a folder, and the hash that identifies them."""

import hashlib
import sys
from contextlib import ExitStack, suppress
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from pgknn.errors import InputError
from pgknn.features.limits import DEFAULT_TEXT_MODEL
from pgknn.imports import load

GRAPHS = ("onnx/model.onnx", "model.onnx")
FILES = (  # all that decide a text's vector
    *GRAPHS,
    *(f"{graph}{suffix}" for graph in GRAPHS for suffix in ("_data", ".data")),
    "tokenizer.json",
    "tokenizer_config.json",
    "sentence_bert_config.json",
    "modules.json",
    "1_Pooling/config.json",
)


class ModelFiles(NamedTuple):
    name: str  # a repository, or a folder's absolute path
    revision: str | None  # the repository's commit
    sha256: str
    folder: Path


def library(name: str) -> ModuleType:
    """One of the packages of the extra."""
    try:
        return load(name)
    except ImportError as error:
        raise InputError(
            f"Text is embedded by a sentence model, which needs {name}: pip install 'pgknn[text]'. ({error})"
        ) from None


def find(name: str) -> ModelFiles:
    """The files that `text_model=` names today: a folder, or a repository with an optional @revision."""
    folder = Path(name).expanduser()
    if folder.is_dir() or name.startswith(("/", ".", "~")):
        return _files(str(folder.absolute()), None, folder)
    repository, _, revision = name.partition("@")
    folder = _download(repository, revision or None)
    return _files(repository, folder.name, folder)


def find_again(name: str, revision: str | None, sha256: str) -> ModelFiles:
    """Just the files that a dataset has recorded. Those in the local cache need no network."""
    if revision is None:
        files = _files(name, None, Path(name))
    else:
        with suppress(InputError):
            if (files := _files(name, revision, _download(name, revision, cached=True))).sha256 == sha256:
                return files
        files = _files(name, revision, _download(name, revision))
    if files.sha256 != sha256:
        raise InputError(
            f"The files in {str(files.folder)!r} are not those of the text model that the dataset was made "
            "with, so its vectors would differ. Restore them, or create the dataset again with replace."
        )
    return files


def _download(repository: str, revision: str | None, *, cached: bool = False) -> Path:
    hub, bars = library("huggingface_hub"), library("huggingface_hub.utils")
    try:
        with ExitStack() as restoring:
            is_watched = not cached and sys.stderr is not None and sys.stderr.isatty()
            if not (is_watched or bars.are_progress_bars_disabled()):
                bars.disable_progress_bars()
                restoring.callback(bars.enable_progress_bars)
            options = {"revision": revision, "allow_patterns": list(FILES), "local_files_only": cached}
            return Path(hub.snapshot_download(repository, **options))
    except Exception as error:  # those of its HTTP client, which differs by version, have no common root
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"The text model {repository!r} is no folder here, and cannot be downloaded from Hugging Face. "
            f"Check its name and the network, or give a folder with its files in text_model. ({cause})"
        ) from None


def _files(name: str, revision: str | None, folder: Path) -> ModelFiles:
    try:
        found = {each: (folder / each).stat() for each in FILES if (folder / each).is_file()}
        if "tokenizer.json" not in found or not found.keys() & set(GRAPHS):
            problem = "lacks tokenizer.json or onnx/model.onnx" if folder.is_dir() else "is no folder here"
            raise InputError(
                f"The text model {name!r} {problem}. It must be a sentence model with ONNX weights, such as "
                f"{DEFAULT_TEXT_MODEL!r}. A folder must be at the same path for every client and worker."
            )
        stamps = tuple((each, seen.st_size, seen.st_ctime_ns) for each, seen in found.items())
        return ModelFiles(name, revision, _sha256(folder.absolute(), stamps), folder)
    except OSError as error:
        raise InputError(f"The text model {name!r} cannot be read: {error}.") from None


@lru_cache(maxsize=16)
def _sha256(folder: Path, stamps: tuple[tuple[str, int, int], ...]) -> str:
    whole = hashlib.sha256()
    for name, *_ in stamps:
        with (folder / name).open("rb") as file:
            whole.update(name.encode() + hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()
