"""Every public class, function and method has an example, and the examples run as written."""

import doctest
import inspect
from functools import cached_property
from typing import is_typeddict

import pytest

import pgknn


def documented():
    """Each public name that takes a docstring with an example, and its object."""
    for name in pgknn.__all__:
        value = getattr(pgknn, name)
        if inspect.isfunction(value):
            yield name, value
        elif inspect.isclass(value) and not (is_typeddict(value) or issubclass(value, BaseException)):
            yield name, value
            own_classes = [each for each in value.__mro__ if each.__module__.startswith("pgknn.")]
            members = {key: each for cls in reversed(own_classes) for key, each in vars(cls).items()}
            for key, member in members.items():
                is_code = inspect.isfunction(member) or isinstance(member, property | cached_property)
                if is_code and not key.startswith("_"):
                    yield f"{name}.{key}", member


DOCUMENTED = dict(documented())


def run_examples(name, value, names):
    """Returns the names that the examples leave behind."""
    test = doctest.DocTestParser().get_doctest(value.__doc__, names, name, None, 0)
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE)
    failures = []
    runner.run(test, out=failures.append, clear_globs=False)
    assert not failures, "".join(failures)
    return test.globs


@pytest.fixture(scope="module")
def set_up(shared_url, tmp_path_factory):
    """What the package's own docstring sets up, in an empty folder and a database with a worker."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PGKNN_DATABASE_URL", shared_url)
        patch.chdir(tmp_path_factory.mktemp("examples"))
        names = run_examples("pgknn", pgknn, {})
        with names["db"] as db:
            yield names
            db.drop(names["penguins"].name)


def test_no_public_member_lacks_an_example():
    assert {"connect", "Dataset.predict", "TuneResult.trials", "Job.status"} <= DOCUMENTED.keys()
    assert [name for name, value in DOCUMENTED.items() if ">>> " not in (value.__doc__ or "")] == []


@pytest.mark.parametrize("name", DOCUMENTED)
@pytest.mark.slow
def test_the_example_runs_and_leaves_the_penguins_as_they_were(set_up, name):
    run_examples(name, DOCUMENTED[name], set_up)
    assert (len(set_up["penguins"]), set_up["penguins"].settings) == (344, pgknn.Settings(k=5))
