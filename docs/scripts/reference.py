"""Writes docs/reference.md from the docstrings of jaxplug's public names."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import griffe

import jaxplug

PAGE = Path(__file__).parents[1] / "reference.md"
INTRODUCTION = """\
# Reference

This page is made from the docstrings by `python docs/scripts/reference.py`. Its examples follow
`import jax, jax.numpy as jnp, numpy as np, jaxplug as jp`, and the tests run them."""


def page() -> str:
    return "\n\n".join([INTRODUCTION, *_module(jaxplug, "jp")]) + "\n"


def _module(module: ModuleType, prefix: str) -> Iterator[str]:
    members = {name: getattr(module, name) for name in sorted(module.__all__)}
    modules = {name: value for name, value in members.items() if inspect.ismodule(value)}
    yield f"## {prefix}"
    for name, value in members.items():
        if name not in modules:
            yield from _entry(f"{prefix}.{name}", value, "###")
    for name, value in modules.items():
        yield from _module(value, f"{prefix}.{name}")


def _entry(name: str, value: Any, level: str) -> Iterator[str]:
    yield f"{level} {name.replace('.__call__', '()')}"
    if not getattr(value, "__module__", "jaxplug").startswith("jaxplug"):
        yield f"This is JAX's own `{value.__name__}`."
        return
    docstring = griffe.Docstring(inspect.getdoc(value) or "")
    sections = griffe.parse_google(
        docstring, warnings=False, returns_multiple_items=False, returns_named_value=False
    )
    if inspect.isroutine(value) or (
        inspect.isclass(value) and any(section.kind == "parameters" for section in sections)
    ):
        yield f"```text\n{name.replace('.__call__', '')}{_signature(value)}\n```"
    yield from map(_section, sections)
    for member in vars(value) if inspect.isclass(value) else ():
        if member == "__call__" or not member.startswith("_"):
            found = getattr(value, member)
            if inspect.isroutine(found) or isinstance(found, property):
                yield from _entry(f"{name}.{member}", found, "####")


class _Name(str):
    __repr__ = str.__str__


def _signature(value: Any) -> inspect.Signature:
    """Without the annotations, which name private types and differ between versions of JAX."""
    parameters = [
        p.replace(
            annotation=p.empty,
            default=_Name(p.default.__name__)
            if inspect.isclass(p.default) and p.default is not p.empty
            else p.default,
        )
        for p in inspect.signature(value).parameters.values()
        if p.name != "self" and not p.name.startswith("_")
    ]
    return inspect.Signature(parameters)


def _section(section: griffe.DocstringSection) -> str:
    match section:
        case griffe.DocstringSectionText():
            return section.value
        case griffe.DocstringSectionAdmonition():
            return f"```pycon\n{section.value.contents}\n```"
        case griffe.DocstringSectionReturns():
            return f"**Returns:** {section.value[0].description}"
    items = [
        f"- `{getattr(item, 'name', item.annotation)}`: {' '.join(item.description.split())}"
        for item in section.value
    ]
    return "\n".join([f"**{section.kind.value.capitalize()}:**", "", *items])


if __name__ == "__main__":
    PAGE.write_text(page())
