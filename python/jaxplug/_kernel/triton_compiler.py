"""Specialises a `@triton.jit` function as Triton's launcher does, and compiles it with no GPU."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxplug._call.roles import BatchStride
from jaxplug._code.binary import Image
from jaxplug._code.code import Architectures
from jaxplug._core import cache
from jaxplug._core.errors import ArgumentError, CompileError
from jaxplug._kernel import triton_arguments, triton_metadata
from jaxplug._kernel.triton import TritonConvention

_NEWEST_PORTABLE_PTX = 89  # from sm_90 on, Triton's PTX is for one architecture alone
_ANY_GPU = ("sm_90a", "sm_80", "compute_80")
_SHARED_MEMORY_OF_ANY_GPU = 99 << 10
_ORDINARY_INTEGER = 3  # neither 1 nor a multiple of 16


@dataclasses.dataclass(frozen=True)
class Specialization:
    """A function with its types, constants and options: all but the architecture."""

    digest: str
    source: Any = dataclasses.field(compare=False, repr=False)
    options: Mapping[str, Any] = dataclasses.field(compare=False, repr=False)
    _builds: dict[Architectures, TritonConvention] = dataclasses.field(
        default_factory=dict, compare=False, repr=False
    )

    def build(self, wanted: Architectures) -> TritonConvention:
        """With none `wanted`, for Hopper, and for older and newer GPUs if one launch suits all."""
        if wanted not in self._builds:
            first, *others = wanted or _ANY_GPU
            built = self._compile(first)
            for architecture in others:
                try:
                    joined = built.joined(self._compile(architecture))
                except CompileError:
                    if wanted:
                        raise
                else:
                    fits = wanted or joined.shared_memory <= _SHARED_MEMORY_OF_ANY_GPU
                    built = joined if fits else built
            self._builds[wanted] = built if wanted else built.for_any_gpu()
        return self._builds[wanted]

    def _compile(self, architecture: str) -> TritonConvention:
        import triton

        image = Image(architecture, b"")
        capability = min(image.capability, _NEWEST_PORTABLE_PTX if image.is_ptx else 999)
        try:
            compiled = triton.compile(self.source, _target(capability), dict(self.options))
        except Exception as error:  # Triton raises many kinds
            raise CompileError(
                f"{self.source.name} does not compile for {architecture}:\n{_causes(error)}"
            ) from error
        return TritonConvention(compiled, as_ptx=image.is_ptx)


class Specializer:
    def __init__(self, function: Any) -> None:
        from triton.compiler import make_backend
        from triton.runtime.jit import create_function_from_signature

        self._function = function
        self._backend = make_backend(_target(90))  # no architecture specialises otherwise
        self._bind = create_function_from_signature(
            function.signature, function.params, self._backend
        )
        self._constants = {p.name for p in function.params if p.is_constexpr}
        self._known: dict[Any, Specialization] = {}

    def __call__(self, values: Mapping[str, Any]) -> tuple[Specialization, dict[str, Any]]:
        """Returns the specialization, and the value of each parameter, in order."""
        function = self._function
        for name in self._constants & values.keys():
            if not all(map(_is_known, triton_arguments.leaves(values[name]))):
                raise ArgumentError(
                    f"{name} is a constexpr, and is given an array or a symbolic size. Pass a "
                    "Python value, with static_argnums under jit."
                )
        try:
            bound, kinds, options = self._bind(**{n: _example(v) for n, v in values.items()})
        except TypeError as error:
            raise ArgumentError(str(error).replace("dynamic_func()", "it")) from None
        except KeyError as error:
            raise ArgumentError(f"Triton has no type for {error}.") from None
        bound |= {name: value for name, value in values.items() if name in bound}
        for index, parameter in enumerate(function.params):
            if not parameter.annotation_type and not parameter.is_constexpr:
                kinds[index] = _typed(kinds[index][0], bound[parameter.name]), kinds[index][1]
        key = tuple(kinds), repr((kinds, options))
        if key not in self._known:
            self._known[key] = self._specialize(bound, kinds, options)
        for (name, _), (value, scope) in function.used_global_vals.items():
            if scope.get(name) != value:
                raise ArgumentError(
                    f"the global {name} has changed since Triton first read it, from {value} to "
                    f"{scope.get(name)}. Pass it as a constexpr argument."
                )
        return self._known[key], bound

    def _specialize(
        self, bound: Mapping[str, Any], kinds: list[Any], options: dict[str, Any]
    ) -> Specialization:
        from triton import knobs
        from triton.compiler import ASTSource
        from triton.experimental.gluon._runtime import GluonASTSource

        function = self._function
        options["debug"] = bool(options.get("debug", function.debug) or knobs.runtime.debug)
        try:
            _, *described = function._pack_args(self._backend, dict(options), bound, kinds, options)
        except KeyError:
            known = vars(self._backend.parse_options({}))
            raise ArgumentError(
                f"{min(options.keys() - known)} is neither a parameter ({', '.join(bound)}) nor "
                "one of Triton's options."
            ) from None
        except (AssertionError, ValueError) as error:
            raise ArgumentError(f"Triton refuses the options {options}: {error}") from None
        source = (GluonASTSource if function.is_gluon() else ASTSource)(function, *described)
        # Triton's own hash spells the constants 1 and "1" alike.
        stated = repr((sorted(source.constants.items()), sorted(options.items())))
        return Specialization(cache.key(source.hash(), stated), source, options)


@functools.cache
def version() -> str:
    import triton

    return f"Triton {triton.__version__}"


def _target(capability: int) -> Any:
    from triton.backends.compiler import GPUTarget

    return GPUTarget("cuda", capability, 32)


def _causes(error: BaseException) -> str:
    text = str(error) or type(error).__name__
    if error.__cause__ is not None and str(error.__cause__) not in text:
        return f"{text}\n{_causes(error.__cause__)}"
    if "Unsupported ptr type" in text:
        return f"{text}\nA 0-d array is passed by value. For a pointer to it, pass View(array)."
    return text


def _is_known(value: Any) -> bool:
    is_array = isinstance(value, jax.Array | triton_arguments.Tensor)
    return not (is_array or jax.export.is_symbolic_dim(value))


def _example(value: Any) -> Any:
    """For a number that only the launch knows, one about which Triton assumes no more."""
    if isinstance(value, tuple):
        return triton_arguments.like(value, list(map(_example, value)))
    if isinstance(value, jax.Array | BatchStride):
        return _ORDINARY_INTEGER
    if jax.export.is_symbolic_dim(value):
        return 16 if value % 16 == 0 else _ORDINARY_INTEGER
    return value


def _typed(spelled: Any, value: Any) -> Any:
    """Gives each traced scalar the type of its dtype. An untyped float is a float32."""
    if isinstance(spelled, tuple):
        return triton_arguments.like(spelled, list(map(_typed, spelled, value)))
    if not isinstance(value, jax.Array):
        return spelled
    is_untyped = jax.typeof(value).weak_type and jnp.issubdtype(value.dtype, jnp.floating)
    return "fp32" if is_untyped else triton_metadata.type_name(value.dtype)
