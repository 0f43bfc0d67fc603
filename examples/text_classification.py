"""Text classification: embed each text, store the vectors, and let similar texts vote.

The messages are made up and model-labelled. `embed` counts character n-grams, so that the example needs
no download. A sentence embedding model does far better, and only that function changes.
"""

import pandas as pd
from sklearn.feature_extraction.text import HashingVectorizer

import pgknn


def embed(texts):
    vectorizer = HashingVectorizer(analyzer="char_wb", ngram_range=(3, 5), n_features=1024)
    return list(vectorizer.transform(texts).toarray())


messages = pd.DataFrame(
    [
        ("I lost my card yesterday", "lost card"),
        ("my card was stolen on the train", "lost card"),
        ("please block the card, I cannot find it", "lost card"),
        ("the transfer has not arrived yet", "transfer"),
        ("how long does a transfer abroad take", "transfer"),
        ("I sent money to the wrong account", "transfer"),
        ("I forgot my password", "sign-in"),
        ("the app will not let me log in", "sign-in"),
        ("how do I reset my password", "sign-in"),
    ],
    columns=["text", "intent"],
)
messages["embedding"] = embed(messages["text"])

db = pgknn.connect()
intents = db.create(
    "example_intents",
    messages,
    target="intent",
    features=["embedding"],
    metric="cosine",
    k=3,
    weights="distance",
    replace=True,
)

asked = pd.DataFrame({"embedding": embed(["someone has stolen my card", "can you close my savings plan"])})
before = intents.predict(asked)
print(intents.neighbors(asked).to_frame()[["query", "distance", "text", "intent"]])

# A new intent needs a row, not a training run.
text = "I want to close my savings"
intents.upsert({"text": text, "intent": "closing", "embedding": embed([text])[0]})
after = intents.predict(asked)
print(before, after)
