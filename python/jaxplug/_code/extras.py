"""The optional packages that compile and read kernels."""

import importlib
from typing import Any

INSTALL_HINT = (
    "pip install 'jaxplug[compiler]' (with a GPU, 'jaxplug[cuda13]' or 'jaxplug[cuda12]')"
)


def import_extra(module: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"{purpose} needs {module.partition('.')[0]}: {INSTALL_HINT}") from error
