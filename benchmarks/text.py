"""Raw text: banking77 from its two CSV files in two commands, and texts a second beside plain fastembed."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType

import pgknn
from benchmarks.timing import duration, fresh, print_table, side_by_side, timed
from pgknn.features.limits import DEFAULT_TEXT_MODEL
from pgknn.text import model

SAMPLED_TEXTS = 512  # two of fastembed's batches


def in_two_commands(folder: Path) -> list[str]:
    def command(*words: object) -> str:
        return subprocess.check_output([sys.executable, "-m", "pgknn", *map(str, words)], text=True)

    train, test = (folder / f"banking77_{part}.csv" for part in ("train", "test"))
    storing, _ = timed(lambda: command("create", "banking", train, "--target", "category", "--text", "text"))
    scoring, output = timed(lambda: command("evaluate", "banking", test, "--json"))
    command("drop", "banking")
    accuracy = json.loads(output)["scores"]["accuracy"]
    return ["banking77, default settings", f"**{accuracy:.2%}**", duration(storing), duration(scoring)]


def beside_fastembed(db: pgknn.Database, folder: Path, repeats: int) -> list[list[str]]:
    """Ours are whole calls, which also store or search. The peer only embeds, with its default settings."""
    rows = pd.read_csv(folder / "banking77_train.csv").drop_duplicates("text")
    rows = rows.sample(SAMPLED_TEXTS, random_state=0).reset_index(drop=True)
    texts, record = rows["text"].tolist(), model.identify(DEFAULT_TEXT_MODEL)
    TextEmbedding.add_custom_model(
        DEFAULT_TEXT_MODEL, PoolingType.MEAN, True, ModelSource(hf=DEFAULT_TEXT_MODEL), record["dims"]
    )
    peer = TextEmbedding(DEFAULT_TEXT_MODEL)
    vectors = list(peer.embed(texts[:64]))
    np.testing.assert_allclose(model.recorded(record).embed(texts[:64]), vectors, atol=1e-5)
    fresh(db, "texts", rows[:10], target="category", text="text")  # installs the schema
    calls = {
        "`create`": lambda: fresh(db, "texts", rows, target="category", text="text"),
        "`predict`": lambda: db["texts"].predict(texts),
    }
    lines = []
    for name, call in calls.items():
        *seconds, ratio = side_by_side(call, lambda: list(peer.embed(texts)), min(repeats, 3))
        lines.append([name, f"**{ratio:.1f}x**", *(f"{len(texts) / each:,.0f}" for each in seconds)])
    db.drop("texts")
    return lines


def run(db: pgknn.Database, folder: Path, repeats: int, matching: str) -> None:
    if matching in "fastembed":
        header = [f"{SAMPLED_TEXTS} banking77 texts", "against fastembed", "texts a second", "fastembed's"]
        print_table(header, beside_fastembed(db, folder, repeats))
    if matching in "banking77":
        header = ["raw text", "accuracy", "`create`, 10,003 texts", "`evaluate`, 3,080"]
        print_table(header, [in_two_commands(folder)])
