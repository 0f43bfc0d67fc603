"""The folders of sql/ are layers. Postgres does not check that, since PL/pgSQL looks names up as it runs."""

import re

from pgknn_migrations.files import FUNCTIONS

DEFINITION = r"CREATE OR REPLACE (?:FUNCTION|VIEW) knn\.(\w+)"
# A public name counts only where it is called or selected from: messages mention it too.
USE = r"knn\.(_\w+|\w+(?=\()|(?<=FROM knn\.)\w+|(?<=JOIN knn\.)\w+)"


def test_a_layer_uses_only_itself_and_earlier_layers():
    code = {path: re.sub("-- .*", "", path.read_text()) for path in FUNCTIONS.rglob("*.sql")}
    layers = {name: path.parent.name for path, text in code.items() for name in re.findall(DEFINITION, text)}
    forward = {
        f"{path.parent.name}/{path.name} uses knn.{name} of {layers[name]}"
        for path, text in code.items()
        for name in re.findall(USE, text)
        if layers.get(name, "") > path.parent.name
    }
    assert len(set(layers.values())) > 1
    assert not forward
