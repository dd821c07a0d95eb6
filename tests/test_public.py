"""The public surface is whole: each name is described, with an example that runs."""

import dataclasses
import doctest
import inspect
import re
import typing

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxplug as jp


def public(module):
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from public(value)
            continue
        yield f"{module.__name__}.{name}", value
        for member in vars(value) if inspect.isclass(value) else ():
            if member == "__call__" or not member.startswith("_"):
                found = getattr(value, member)
                if inspect.isroutine(found) or isinstance(found, property):
                    yield f"{module.__name__}.{name}.{member}", found


PUBLIC = dict(public(jp))


def is_jaxs(value):
    return getattr(value, "__module__", "").startswith("jax.")


def is_ours(value):
    return getattr(value, "__module__", "").startswith("jaxplug")


WITH_EXAMPLES = [
    n for n, v in PUBLIC.items() if ">>>" in (inspect.getdoc(v) or "") and not is_jaxs(v)
]


def result_types(value):
    """Of a function's result, or of a class's public fields."""
    hints = typing.get_type_hints(value.fget if isinstance(value, property) else value)
    wanted = [n for n in hints if not n.startswith("_")] if inspect.isclass(value) else ["return"]
    pending = [hints.get(name) for name in wanted]
    for hint in pending:
        pending += typing.get_args(hint) if not isinstance(hint, list) else hint
    return [hint for hint in pending if inspect.isclass(hint) and is_ours(hint)]


def section(text, *titles):
    return "".join(re.findall(rf"^(?:{'|'.join(titles)}):\n((?: .*\n?|\n)*)", text, re.MULTILINE))


def omissions(value):
    text = inspect.getdoc(value) or ""
    missing = [] if ">>>" in section(text, "Example") else ["Example"]
    if inspect.isclass(value):
        # A class that only jaxplug makes takes a private type, and has nothing to describe.
        made = dataclasses.is_dataclass(value) or "__init__" in vars(value)
        parameters = inspect.signature(value).parameters if made else {}
        parameters = [
            name
            for name, parameter in parameters.items()
            if not is_ours(parameter.annotation) or parameter.annotation in PUBLIC.values()
        ]
    else:
        signature = inspect.signature(value)
        parameters = [name for name in signature.parameters if name != "self"]
        if signature.return_annotation not in (None, "None") and not section(text, "Returns"):
            missing.append("Returns")
    labels = re.findall(r"^ {4}(\S[^:\n]*):", section(text, "Args", "Attributes"), re.MULTILINE)
    described = re.findall(r"\w+", " ".join(labels))
    return missing + [p for p in parameters if p not in described and not p.startswith("_")]


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if name == "jaxplug.from_torch":
        pytest.importorskip("torch")
    scope = {"jax": jax, "jnp": jnp, "np": np, "jp": jp}
    test = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), scope, name, None, 0)
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    # Users have JAX's defaults, not the strict settings of these tests.
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        outcome = runner.run(test, out=report.append)
    assert outcome.attempted and not outcome.failed, "".join(report)


def test_every_type_that_is_returned_can_be_imported():
    ours = {n: v for n, v in PUBLIC.items() if is_ours(v) or isinstance(v, property)}
    hidden = {
        (name, returned.__name__)
        for name, value in ours.items()
        for returned in result_types(value)
        if getattr(jp, returned.__name__, None) is not returned
    }
    assert not hidden


def test_an_incomplete_docstring_shows():
    def add(x, y) -> int:
        """Adds `x` to `y`.

        Args:
            x: one term; y: is not described by this.
        """

    assert omissions(add) == ["Example", "Returns", "y"]


def test_every_name_is_described():
    ours = {name: value for name, value in PUBLIC.items() if is_ours(value)}
    missing = [f"{name}: {what}" for name, value in ours.items() for what in omissions(value)]
    assert not missing, "\n".join(missing)
