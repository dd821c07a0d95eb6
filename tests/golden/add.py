"""Stores the cases that are not stored yet: python -m tests.golden.add

Beside each artifact go its inputs, NumPy's results, and each platform's raw custom call, which
keeps our half of the promise tested after JAX stops reading the artifact itself.
"""

import contextlib
import sys

import jax
import jax.numpy as jnp
import numpy as np

import jaxplug as jp
import jaxplug_plugin
from jaxplug._tools.artifact import target_calls
from tests.golden import storage
from tests.golden.cases import CASES

DTYPES = {
    "f32": "float32",
    "f64": "float64",
    "bf16": "bfloat16",
    "complex<f32>": "complex64",
    "f8E4M3FN": "float8_e4m3fn",
    "f8E5M2": "float8_e5m2",
    "ui8": "uint8",
    "i32": "int32",
    "i64": "int64",
}


def array_type(text):
    element = max((name for name in DTYPES if text.endswith(name)), key=len)
    return [int(size) for size in text.removesuffix(element).split("x")[:-1]], DTYPES[element]


def attribute(value):
    if isinstance(value, bytes):
        return value
    if value in ("true", "false"):
        return value == "true"
    number, _, element = value.partition(" : ")
    return np.array(number).astype(DTYPES[element])


def raw_calls(case, platform):
    exported = jp.export(case.f, *case.samples[0], platforms=[platform], arch=case.arch)
    return [
        {
            "platform": platform,
            "target": call.target,
            "operands": [array_type(text) for text in call.operands],
            "results": [array_type(text) for text in call.results],
            "attributes": {name: attribute(value) for name, value in call.attributes.items()},
        }
        for call in target_calls(exported)
    ]


def expected(case, inputs):
    wide = [
        x
        if jnp.issubdtype(x.dtype, jnp.integer)
        else x.astype(complex if x.dtype.kind == "c" else float)
        for x in inputs
    ]
    return jax.tree.leaves(case.reference(*wide))


def record(case):
    specs = jax.export.symbolic_args_specs(case.samples[0], case.shapes)
    return {
        "made with": {"jax": jax.__version__, "jaxplug": jp.__version__},
        "artifact": bytes(jp.export(case.f, *specs, arch=case.arch).serialize()),
        "tolerance": case.tolerance,
        "samples": [
            {"inputs": inputs, "expected": expected(case, inputs)} for inputs in case.samples
        ],
        "calls": raw_calls(case, "cpu") + raw_calls(case, "cuda"),  # for the first sample
    }


def main():
    if jaxplug_plugin.jaxlib_version() != jaxplug_plugin.OLDEST_JAXLIB:
        sys.exit(f"Run this on the oldest supported jax, {jaxplug_plugin.OLDEST_JAXLIB}.")
    jax.config.update("jax_traceback_in_locations_limit", 0)  # keeps local paths out
    storage.FOLDER.mkdir(exist_ok=True)
    for name, case in CASES.items():
        path = storage.FOLDER / f"{name}.zip"
        if not path.exists():
            with jp.simulate() if case.simulated else contextlib.nullcontext():
                storage.save(path, record(case))
            print("added", name)


if __name__ == "__main__":
    main()
