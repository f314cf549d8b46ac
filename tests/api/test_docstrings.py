"""Every public object has a complete numpydoc docstring, real types and examples that run."""

import doctest
import inspect
import re
import warnings
from functools import cached_property

import pytest
from numpydoc.validate import validate

import stanirt as si

# Optional sections (extended summary, See Also, Examples), and the summary's position on line 1.
IGNORED_CHECKS = {"ES01", "SA01", "EX01", "GL01", "GL02"}
# A property's summary describes its value, and wraps no call.
IGNORED_PROPERTY_CHECKS = {"RT01", "SS05"}
MAIN_CALLS = [
    "IRTree",
    "Ordinal",
    "Model",
    "StudentAbility",
    "Tree",
    "compare",
    "fit_many",
    "load",
    "read_table",
]


def list_public_objects(namespace=si, path="stanirt"):
    """Yield the dotted path and value of each public function, class, method and property."""
    for name in namespace.__all__:
        value = getattr(namespace, name)
        if inspect.ismodule(value):
            yield from list_public_objects(value, f"{path}.{name}")
            continue
        yield f"{path}.{name}", value
        if inspect.isclass(value):
            yield from list_public_members(value, f"{path}.{name}")


def list_public_members(cls, path):
    for base in cls.__mro__:
        if not base.__module__.startswith("stanirt"):
            continue
        for name, member in vars(base).items():
            is_callable = inspect.isfunction(member) or isinstance(member, classmethod)
            is_property = isinstance(member, property | cached_property)
            if not name.startswith("_") and (is_callable or is_property):
                yield f"{path}.{name}", getattr(cls, name)


PUBLIC_OBJECTS = dict(list_public_objects())
# An inherited method has several paths, and its example runs once.
EXAMPLE_PATHS = {
    value.__doc__: path for path, value in PUBLIC_OBJECTS.items() if ">>>" in (value.__doc__ or "")
}


@pytest.mark.parametrize("path", PUBLIC_OBJECTS)
def test_docstring_passes_numpydoc_validation(path):
    ignored = IGNORED_CHECKS
    if isinstance(PUBLIC_OBJECTS[path], property | cached_property):
        ignored = ignored | IGNORED_PROPERTY_CHECKS
    assert [error for error in validate(path)["errors"] if error[0] not in ignored] == []


def test_public_signatures_do_not_use_any():
    untyped = []
    for path, value in PUBLIC_OBJECTS.items():
        function = value.__init__ if inspect.isclass(value) else value
        if inspect.isroutine(function) and not isinstance(function, cached_property):
            for name, parameter in inspect.signature(function).parameters.items():
                if re.search(r"\bAny\b", str(parameter.annotation)):
                    untyped.append(f"{path}({name})")
    assert untyped == []


@pytest.mark.parametrize("name", MAIN_CALLS)
def test_main_call_has_example(name):
    assert f"stanirt.{name}" in EXAMPLE_PATHS.values()


@pytest.mark.usefixtures("programs")
@pytest.mark.parametrize("path", EXAMPLE_PATHS.values())
def test_example_runs(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(PUBLIC_OBJECTS[path].__doc__, {}, path, None, 0)
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE)
    # The examples fit small data sets, on which a seed can give a warning on another CPU.
    with warnings.catch_warnings(action="ignore", category=si.StanirtWarning):
        results = runner.run(example)
    assert results.failed == 0
    assert results.skipped == 0
