"""Text classification: messages that mean the same vote for an intent. It needs the extra `pgknn[text]`.

The messages are made up and model-labelled. The first run downloads a sentence model of 90 MB.
"""

import pandas as pd

import pgknn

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

db = pgknn.connect()
intents = db.create("example_intents", messages, target="intent", text="text", k=1, replace=True)

asked = ["someone took my purse", "can you shut down my savings plan"]
before = intents.predict(asked)
print(intents.neighbors(asked, k=3).to_frame()[["query", "distance", "text", "intent"]])

# A new intent needs a row, not a training run.
intents.upsert({"text": "I want to close my savings account", "intent": "closing"})
after = intents.predict(asked)
print(before, after)
