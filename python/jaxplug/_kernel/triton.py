"""A compiled Triton kernel: its cubin, and the calling convention in its metadata."""

import copy
import dataclasses
import itertools
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxplug._call.keywords import by_name
from jaxplug._call.plan import Launch
from jaxplug._call.roles import BatchStride, InOut, Out, Resident, Scratch, TensorMap, View
from jaxplug._call.sizes import as_shape
from jaxplug._call.views import locate, row_major_strides
from jaxplug._code import c_types, entry, portability, ptx
from jaxplug._code.binary import Image
from jaxplug._code.c_types import TENSOR_MAP_BYTES
from jaxplug._code.code import Precompiled
from jaxplug._code.entry import Parameter, Signature
from jaxplug._code.ptxas import Listing
from jaxplug._core.dims import Shape
from jaxplug._core.errors import ArgumentError, CompileError
from jaxplug._kernel import triton_metadata
from jaxplug._kernel.triton_metadata import Formal, scalar


class TritonConvention:
    """Turns the arguments of the Python function into those of its machine code."""

    def __init__(self, compiled: Any, as_ptx: bool = False) -> None:
        self._metadata = triton_metadata.read(compiled)
        text = compiled.asm["ptx"]
        (kernel,) = ptx.read_entries(text)
        sizes = [parameter.type.size for parameter in kernel.signature.parameters]
        # Before sm_90 a descriptor comes with flags: NaN fill and, from Triton 3.7, TF32 rounding.
        for count in (2, 1):
            self._flag_count = count
            signature = Signature(kernel.symbol, tuple(self._parameters()))
            if [parameter.type.size for parameter in signature.parameters] == sizes:
                break
        else:
            raise triton_metadata.unknown(f"the parameters {kernel.signature} for {signature}")
        image, listings = ptx.read_image(text), []
        if not as_ptx:
            image = Image(image.architecture.replace("compute", "sm"), bytes(compiled.asm["cubin"]))
            listings.append((image.architecture, _listing(compiled)))
        typed = dataclasses.replace(kernel, signature=signature)
        self.code = Precompiled([image], [typed], kernel.symbol, listings)

    def joined(self, other: "TritonConvention") -> "TritonConvention":
        """The same function for the architectures of both, if one launch can serve them."""
        builds = [each.code.build(None, None) for each in (self, other)]
        images = [image for build in builds for image in build.images]
        ours, theirs = self._metadata, other._metadata
        widest: dict[str, Any] = {
            "shared": max(ours.shared, theirs.shared),
            "scratch_sizes": tuple(map(max, ours.scratch_sizes, theirs.scratch_sizes)),
        }
        joined = copy.copy(self)
        joined._metadata = dataclasses.replace(ours, **widest)
        is_alike = builds[0].entries[0].signature == builds[1].entries[0].signature
        if not is_alike or joined._metadata != dataclasses.replace(theirs, **widest):
            raise CompileError(
                f"{self.code.name} is launched differently on "
                f"{' and '.join(image.architecture for image in images)}. Pass one arch."
            )
        entries = entry.common([build.entries for build in builds])
        listings = [listing for build in builds for listing in build.listings]
        joined.code = Precompiled(images, entries, entries[0].symbol, listings)
        return joined

    def for_any_gpu(self) -> "TritonConvention":
        """With its PTX, if it has any, made fit for old drivers and assembled for Blackwell."""
        build = self.code.build(None, None)
        images, listings = list(map(portability.for_old_drivers, build.images)), [*build.listings]
        for listing in (Listing(image.code.decode()) for image in build.images if image.is_ptx):
            assembled = portability.for_blackwell(listing)
            images += assembled
            listings += [(image.architecture, listing) for image in assembled]
        wider = copy.copy(self)
        wider.code = Precompiled(images, build.entries, build.entries[0].symbol, listings)
        return wider

    @property
    def shared_memory(self) -> int:
        return self._metadata.shared

    @property
    def scratch_sizes(self) -> Sequence[int]:
        return self._metadata.scratch_sizes

    @property
    def variable_formals(self) -> list[Formal]:
        """Those that are not compiled in."""
        return [f for f in itertools.chain(*self._metadata.formals) if f.type is not None]

    def launch(self, launch: Launch) -> Launch:
        """Triton's grid counts programs, each of which is a cluster of blocks."""
        metadata, grid = self._metadata, launch.grid
        if (
            launch.block not in (self.block, (*self.block, 1, 1))
            or launch.cluster != (1, 1, 1)
            or launch.shared_memory != 0
        ):
            raise ArgumentError(
                "a Triton kernel's block, cluster and shared_memory are compiled in. Leave them "
                "out."
            )
        if isinstance(grid, Resident):
            grid = (
                grid if grid.max_blocks is None else Resident(grid.max_blocks * metadata.num_ctas)
            )
        else:
            grid = (grid[0] * metadata.num_ctas, *grid[1:])
        return dataclasses.replace(
            launch,
            grid=grid,
            cluster=(metadata.num_ctas, 1, 1),
            shared_memory=metadata.shared,
            cooperative=launch.cooperative or metadata.cooperative,
            dependent_launch=launch.dependent_launch or metadata.dependent_launch,
        )

    @property
    def block(self) -> tuple[int]:
        return (32 * self._metadata.num_warps,)

    def arguments(
        self, positional: Sequence[Any], named: Mapping[str, Any]
    ) -> tuple[Sequence[Any], Sequence[Any]]:
        """Those of the machine code, and those that were given, in the parameters' order."""
        if not named:
            return self._expanded(self._formals_for(len(positional)), positional), positional
        formals = {own[0].name.partition("[")[0]: own for own in self._metadata.formals}
        given = by_name(list(formals), positional, named)
        for name, is_constant in zip(formals, self._metadata.declared_constant, strict=True):
            if name not in given and not is_constant:
                raise ArgumentError(f"{name} is missing.")
        values = list(given.values())
        return self._expanded([formals[name] for name in given], values), values

    def _expanded(self, parameters: Sequence[list[Formal]], given: Sequence[Any]) -> list[Any]:
        expanded: list[Any] = []
        positions = []
        for formals, argument in zip(parameters, given, strict=True):
            positions.append(len(expanded))
            items = (
                jax.tree.leaves(argument, is_leaf=lambda x: x is None)
                if formals[0].name.endswith("]")
                else [argument]
            )
            if len(items) != len(formals):
                raise ArgumentError(f"{formals[0].name} was compiled as a tuple of {len(formals)}.")
            for formal, item in zip(formals, items, strict=True):
                expanded += self._expand(formal, item)
        moved = [
            BatchStride(positions[a.index]) if isinstance(a, BatchStride) else a for a in expanded
        ]
        return moved + [
            Scratch(size, per_block=True) if size else None for size in self._metadata.scratch_sizes
        ]

    def _formals_for(self, count: int) -> list[list[Formal]]:
        """Arguments declared `constexpr` may be passed, as to Triton itself, or all left out."""
        undeclared = [
            f
            for f, constant in zip(
                self._metadata.formals, self._metadata.declared_constant, strict=True
            )
            if not constant
        ]
        for choice in (undeclared, self._metadata.formals):
            if len(choice) == count:
                return choice
        names = ", ".join(formals[0].name for formals in undeclared)
        raise ArgumentError(
            f"it takes {len(undeclared)} arguments ({names}), and was given {count}."
        )

    def _parameters(self) -> Iterator[Parameter]:
        for formal in self.variable_formals:
            assert formal.type is not None
            if formal.block is None:
                yield Parameter(formal.name, formal.type)
                continue
            axes = range(len(formal.block))
            sizes = [Parameter(f"{formal.name}_shape{axis}", scalar("i32")) for axis in axes]
            strides = [Parameter(f"{formal.name}_stride{axis}", scalar("i64")) for axis in axes]
            if formal.map is None:
                yield Parameter(formal.name, c_types.pointer_to(formal.type))
                yield from strides * 2 + [Parameter(None, scalar("i1"))] * self._flag_count
            else:
                yield Parameter(formal.name, c_types.parse("CUtensorMap").sized(TENSOR_MAP_BYTES))
            yield from sizes + strides
        for kind in ("global", "profile"):
            yield Parameter(f"{kind}_scratch", c_types.parse("void*"))

    def _expand(self, formal: Formal, argument: Any) -> list[Any]:
        if formal.type is None:
            if isinstance(argument, jax.Array | np.ndarray) or argument != formal.constant:
                raise ArgumentError(
                    f"Triton compiled {formal.name} in as the constant {formal.constant!r}, and it "
                    f"was given {argument!r}. Compile the kernel again with that value."
                )
            return []
        if formal.block is None:
            _check_divisible(formal, argument)
            return [argument]
        # A descriptor takes a buffer, or a TensorMap whose box is the block that Triton was given.
        spec = argument if isinstance(argument, TensorMap) else TensorMap(argument, formal.block)
        return self.descriptor(formal, spec, *geometry(spec.buffer))

    def descriptor(
        self, formal: Formal, spec: TensorMap, shape: Shape, strides: Shape, dtype: np.dtype
    ) -> list[Any]:
        """The buffer or the tensor map that stands for a host descriptor, and then its numbers."""
        assert formal.type is not None and formal.block is not None
        block, element = formal.block, formal.type.dtype or dtype
        if (tuple(spec.box), len(shape), dtype) != (block, len(block), element):
            raise ArgumentError(
                f"Triton compiled {formal.name} for blocks of {element}{list(block)}, and it was "
                f"given blocks {list(spec.box)} of {dtype}{list(shape)}."
            )
        rounds = isinstance(spec.dtype, str) and spec.dtype == "tf32" and dtype == np.float32
        retypes = not rounds and spec.dtype is not None and dtype != spec.dtype
        cannot_round = formal.map is None and self._flag_count < 2
        if retypes or (rounds and cannot_round) or set(spec.element_strides or ()) - {1}:
            raise ArgumentError(
                f"Triton's descriptor {formal.name} has no such dtype or element_strides. Leave "
                'them out; only dtype="tf32" works, on sm_90 or from Triton 3.7.'
            )
        if formal.map is None:
            flags = [spec.oob_fill == "nan", rounds][: self._flag_count]
            return [spec.buffer, *shape, *strides, *flags, *shape, *strides]
        own = formal.map
        compiled = dataclasses.replace(
            spec, box=own.box, swizzle=own.swizzle, dtype="tf32" if rounds else own.dtype
        )
        return [compiled, *shape, *strides]


def _listing(compiled: Any) -> Listing:
    stated = compiled.metadata
    options = ["-lineinfo", *([] if stated.enable_fp_fusion else ["--fmad=false"])]
    options += (getattr(stated, "ptx_options", None) or "").split()
    backend = sys.modules.get("triton.backends.nvidia.compiler")
    assembler = backend.get_ptxas(stated.target.arch).path if backend else None
    return Listing(compiled.asm["ptx"], tuple(options), assembler)


def _check_divisible(formal: Formal, argument: Any) -> None:
    """XLA aligns whole buffers. Anything else must provably be what Triton assumed."""
    if isinstance(argument, View):
        what, amount = "its offset in bytes", argument.offset * geometry(argument)[2].itemsize
    elif isinstance(argument, int | np.integer) or jax.export.is_symbolic_dim(argument):
        what, amount = "it", argument
    elif isinstance(argument, BatchStride):
        what, amount = "it", "a batch stride"
    elif isinstance(argument, jax.Array | np.ndarray) and formal.type and not formal.type.element:
        what, amount = "it", "traced"
    else:
        return
    if formal.divisor > 1 and (isinstance(amount, str) or amount % formal.divisor != 0):
        raise ArgumentError(
            f"Triton compiled {formal.name} on the assumption that {what} is a multiple of "
            f"{formal.divisor}, and it is {amount}. Compile the kernel again with such a value, or "
            f"list {formal.name!r} in do_not_specialize."
        )


def geometry(buffer: Any) -> tuple[Shape, Shape, np.dtype]:
    """The shape, strides and dtype of anything that a descriptor can cover."""
    if isinstance(buffer, jax.Array):
        return buffer.shape, row_major_strides(buffer.shape), buffer.dtype
    if isinstance(buffer, View):
        whole, _, dtype = geometry(buffer.buffer)
        _, shape, strides = locate(buffer, whole)
        return shape, strides, dtype
    if isinstance(buffer, Scratch):
        buffer = Out(buffer.nbytes, np.uint8)
    like = (
        buffer
        if isinstance(buffer, Out)
        else Out.like(buffer.x if isinstance(buffer, InOut) else buffer)
    )
    shape = as_shape(like.shape, "a descriptor's shape")
    return shape, row_major_strides(shape), jax.dtypes.canonicalize_dtype(like.dtype)
