"""Makes JAX tell a lowering its devices, in a process whose GPUs differ.

JAX lowers a program once for all devices, unless it holds a primitive that needs them, such as a
callback. So beside each of ours goes a marker, which holds a callback and lowers to nothing.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import mlir, partial_eval

from jaxplug._core import gpus

_marker_p = Primitive("jaxplug_needs_devices")
_marker_p.multiple_results = True
_marker_p.def_impl(lambda **_: [])
_marker_p.def_abstract_eval(lambda **_: [])
mlir.register_lowering(_marker_p, lambda ctx, **_: [])
# This keeps the equation, which comes last in every release of jax.
partial_eval.dce_rules[_marker_p] = lambda *arguments: ([], arguments[-1])


def ask_for_devices(operands: Sequence[Any]) -> None:
    if not gpus.are_unequal() or gpus.named_architectures.value is not None:
        return
    # A mesh names its kind of device by itself, and may be abstract, which no callback allows.
    meshes = [jax.sharding.get_abstract_mesh(), *(jax.typeof(x).sharding.mesh for x in operands)]
    if all(mesh.empty for mesh in meshes):
        _marker_p.bind(holder=_program_with_a_callback())


class _Nothing:
    def __call__(self) -> tuple[()]:
        return ()

    def __repr__(self) -> str:  # with no address, so that a program's text is always the same
        return "nothing"


@functools.cache
def _program_with_a_callback() -> Any:
    return jax.make_jaxpr(lambda: jax.pure_callback(_Nothing(), ()))()
