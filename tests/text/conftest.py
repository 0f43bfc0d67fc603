"""These tests run the default sentence model, which the first of them downloads."""

import sys

import pandas as pd
import pytest

collect_ignore_glob = ["*"] if sys.version_info >= (3, 15) else []  # ONNX Runtime has no build for it yet

MESSAGES = {
    "card": ["I lost my card yesterday", "my wallet was stolen on the train", "please block my debit card"],
    "transfer": [
        "the transfer has not arrived",
        "I sent money to the wrong account",
        "how long does a wire take",
    ],
    "login": ["I forgot my password", "the app will not let me log in", "my username is not recognised"],
}  # made up and model-labelled


@pytest.fixture
def messages():
    return pd.DataFrame(
        [(body, intent) for intent, bodies in MESSAGES.items() for body in bodies], columns=["body", "intent"]
    )


@pytest.fixture
def ds(db, messages):
    return db.create("d", messages, target="intent", text="body", k=1)
