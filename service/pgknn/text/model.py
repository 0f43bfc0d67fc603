"""A sentence model on ONNX Runtime: texts in, unit vectors out."""

import json
import string
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgknn.errors import InputError
from pgknn.features.limits import MAX_EMBEDDED_CHARACTERS
from pgknn.search import threads
from pgknn.text import files

Vectors = NDArray[np.float32]
Progress = Callable[[float], object]

MAX_TOKENS = 512  # attention's cost grows with their square
TOKENS_PER_BATCH = 256  # more gain nothing, and are harder to share among threads
POOLINGS: dict[str, Callable[[Vectors], Vectors]] = {
    "mean": lambda tokens: tokens.mean(axis=1),
    "cls": lambda tokens: tokens[:, 0],
    "max": lambda tokens: tokens.max(axis=1),
}
PLAIN_MODULES = ("Transformer", "Pooling", "Normalize")


class SentenceModel:
    """Texts of one length run together, so none is padded, and no text's vector depends on its batch.

    Each batch runs on one thread of pgknn's pool, which unlike ONNX Runtime's own survives a fork.
    """

    def __init__(self, found: files.ModelFiles) -> None:
        runtime, tokenizers, folder = files.library("onnxruntime"), files.library("tokenizers"), found.folder
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        graph = next(folder / each for each in files.GRAPHS if (folder / each).is_file())
        try:
            tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
            tokenizer.padding = None
            tokenizer.truncation = tokenizers.Truncation(max_length=_max_tokens(folder))
            self._tokenizer = tokenizer.compile()
            self._session = runtime.InferenceSession(str(graph), options, ["CPUExecutionProvider"])
            self._inputs = [each.name for each in self._session.get_inputs()]
            outputs = [each.name for each in self._session.get_outputs()]
            is_pooled = "sentence_embedding" in outputs
            self._output = "sentence_embedding" if is_pooled else outputs[0]
            self._pool = None if is_pooled else _pooling(folder)
            self.dims: int = self._run([self._tokenize("a")]).shape[1]
        except Exception as error:  # the two libraries raise classes of their own, with no common root
            raise InputError(
                f"The text model {found.name!r} cannot be run as a sentence model: {str(error)[:300]}. "
                "Download it again, or choose another."
            ) from None

    def embed(self, texts: Sequence[str], progress: Progress = lambda _: None) -> Vectors:
        """A vector for each text: of its first tokens if it is long, and zero if it is blank.

        `progress` is called with the number of further texts that are done.
        """
        places: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for place, text in enumerate(texts):
            places[self._tokenize(text) if text.strip(string.whitespace) else ()].append(place)
        progress(len(places.pop((), ())))
        by_length = defaultdict(list)
        for tokens in places:
            by_length[len(tokens)].append(tokens)
        batches = [
            alike[part]
            for length, alike in sorted(by_length.items(), reverse=True)
            for part in threads.spans(len(alike), max(1, TOKENS_PER_BATCH // length))
        ]
        vectors = np.zeros((len(texts), self.dims), np.float32)
        done = threads.stream(self._run, batches) if len(batches) > 1 else map(self._run, batches)
        for batch, found in zip(batches, done, strict=True):
            for tokens, vector in zip(batch, found, strict=True):
                vectors[places[tokens]] = vector
            progress(sum(len(places[tokens]) for tokens in batch))
        return vectors

    def _tokenize(self, text: str) -> tuple[int, ...]:
        return tuple(self._tokenizer.encode(text[:MAX_EMBEDDED_CHARACTERS]).ids) or (0,)

    def _run(self, batch: list[tuple[int, ...]]) -> Vectors:
        ids = np.array(batch, np.int64)
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        (found,) = self._session.run([self._output], {name: given[name] for name in self._inputs})
        vectors = np.asarray(self._pool(found) if self._pool else found, np.float32)
        return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12))


def identify(name: str) -> dict[str, Any]:
    """What a dataset records of the model that `text_model=` names. Raises unless that runs here."""
    files.library("onnxruntime"), files.library("tokenizers")  # before a download that would be in vain
    found = files.find(name)
    return {"name": found.name, "revision": found.revision, "sha256": found.sha256, "dims": _open(found).dims}


def recorded(record: Mapping[str, Any]) -> SentenceModel:
    """The model of such a record, or an error: never another one."""
    if "sha256" not in record:
        raise InputError(
            f"No worker has loaded its text model {record['name']!r} yet, so no row is embedded. "
            "Start one, or have the dataset's owner call embed().run()."
        )
    return _recorded(record["name"], record.get("revision"), record["sha256"])


@lru_cache(maxsize=2)
def _recorded(name: str, revision: str | None, sha256: str) -> SentenceModel:
    return _open(files.find_again(name, revision, sha256))


@lru_cache(maxsize=2)
def _open(found: files.ModelFiles) -> SentenceModel:
    return SentenceModel(found)


def _config(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8")) if path.is_file() else {}


def _max_tokens(folder: Path) -> int:
    stated = _config(folder / "sentence_bert_config.json").get("max_seq_length")
    stated = stated or _config(folder / "tokenizer_config.json").get("model_max_length")
    return int(min(stated or MAX_TOKENS, MAX_TOKENS))


def _pooling(folder: Path) -> Callable[[Vectors], Vectors]:
    """As sentence-transformers reads it from a model's folder, where the default is the mean."""
    modules = [each["type"].rpartition(".")[2] for each in _config(folder / "modules.json")]
    config = _config(folder / "1_Pooling/config.json")
    modes = [
        name.split("_")[2] for name, is_on in config.items() if name.startswith("pooling_mode_") and is_on
    ]
    mode = config.get("pooling_mode") or "+".join(modes) or "mean"
    if others := [each for each in modules if each not in PLAIN_MODULES]:
        raise ValueError(f"its ONNX graph lacks its {others[0]} layer")
    if mode not in POOLINGS:
        raise ValueError(f"it pools tokens by {mode}, and pgknn by {', '.join(POOLINGS)}")
    return POOLINGS[mode]
