"""Finding, identifying and running a sentence model."""

import json
import sys

import numpy as np
import pytest

import pgknn
from pgknn.text import files, model
from tests.command_line import command as command
from tests.module_database import *  # noqa: F403
from tests.services import client_process

pytestmark = pytest.mark.slow

DEFAULT = "Xenova/all-MiniLM-L6-v2"
TEXTS = ["This is an example sentence", "Each sentence is converted", "", "naïve 日本語 😀", "word " * 40]


@pytest.fixture
def folder(tmp_path):
    """The default model, as a folder of the user's own."""
    source = files.find(DEFAULT).folder
    for name in files.FILES:
        if (source / name).exists():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).symlink_to(source / name)
    return tmp_path


def opened(name):
    return model.recorded(model.identify(str(name)))


def pool_by(folder, mode):
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / "1_Pooling/config.json").write_text(json.dumps({f"pooling_mode_{mode}": True}))


def test_vectors_are_the_normalised_mean_of_the_tokens_and_do_not_depend_on_their_batch(folder):
    import onnxruntime

    ids = np.array([[101, 2023, 2003, 2019, 2742, 6251, 102]])  # the first text, in BERT's vocabulary
    given = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    tokens = onnxruntime.InferenceSession(folder / "onnx/model.onnx").run(None, given)[0][0]
    together = opened(DEFAULT).embed([*TEXTS, "That is another example phrase"])
    np.testing.assert_allclose(together[0], tokens.mean(0) / np.linalg.norm(tokens.mean(0)), atol=1e-6)
    assert np.array_equal(together[:-1], np.vstack([opened(DEFAULT).embed([text]) for text in TEXTS]))
    pool_by(folder, "cls_token")
    np.testing.assert_allclose(
        opened(folder).embed(TEXTS)[0], tokens[0] / np.linalg.norm(tokens[0]), atol=1e-6
    )


def test_what_cannot_be_run_as_its_authors_meant_is_refused(folder):
    pool_by(folder, "weightedmean_tokens")
    with pytest.raises(pgknn.InputError, match="pools tokens by weightedmean"):
        opened(folder)
    (folder / "onnx/model.onnx").unlink()
    with pytest.raises(pgknn.InputError, match="ONNX weights"):
        opened(folder)
    (folder / "onnx/model.onnx").write_text("version https://git-lfs")
    with pytest.raises(pgknn.InputError, match="cannot be run"):
        opened(folder)


def in_another_process(url, code):
    with client_process(url, [sys.executable, "-c", f"import sys, pgknn\n{code}"]) as process:
        return process.communicate()


def test_another_process_refuses_a_folder_whose_files_have_changed(db, folder, messages):
    ds = db.create("d", messages, target="intent", text="body", text_model=folder)
    record = ds.describe().text_model
    assert (record["name"], record["sha256"]) == (str(folder), model.identify(DEFAULT)["sha256"])
    pool_by(folder, "cls_token")
    _, error = in_another_process(db.url, "pgknn.connect()['d'].upsert({'body': 'new', 'intent': 'x'})")
    assert "are not those of the text model" in error
    assert len(ds) == 9


def test_without_the_extra_stored_rows_still_serve_and_nothing_is_stored(db, ds):
    code = """
sys.modules.update(onnxruntime=None, tokenizers=None, huggingface_hub=None)
db = pgknn.connect()
print(db["d"].neighbors_of(0).ids.shape, db["d"].upsert({"id": 0, "intent": "theft"}))
for call in (lambda: db.create("e", {"t": ["a", "b"]}, text="t"), lambda: db["d"].upsert({"body": "new"})):
    try:
        call()
    except pgknn.InputError as error:
        print(error)
"""
    output, error = in_another_process(db.url, code)
    assert (output.splitlines()[0], output.count("pip install 'pgknn[text]'"), error) == ("(1, 1) [0]", 2, "")
    assert (len(ds), "e" in db) == (9, False)


def test_the_command_line(db, messages, folder, command, monkeypatch):
    monkeypatch.setenv("PGKNN_DATABASE_URL", db.url)
    messages.to_csv("messages.csv", index=False)
    create = "create", "d", "messages.csv", "--target", "intent", "--k", 1
    assert "--text" in command(*create, status=None).message
    command(*create, "--text", "body", "--text-model", folder)
    assert command("predict", "d", "I cannot sign in").rows == [{"prediction": "login"}]
    assert command("embed", "d", "--run", "--json").json == {"dataset": "d", "rows": 0, "texts": 0}
