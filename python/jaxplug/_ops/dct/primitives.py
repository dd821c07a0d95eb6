"""The cosine or sine transform along neighbouring axes, as a primitive."""

import dataclasses
from typing import Any

import jax
from jax.core import ShapedArray

from jaxplug._core.dims import Dim, Shape
from jaxplug._core.primitive import define_primitive, result_type


@dataclasses.dataclass(frozen=True)
class Basis:
    """Which transform it is.

    Attributes:
        type: 1 to 4, as in SciPy.
        scale: the factor on the result: "1", "1/sqrt(n)" or "1/n", where n is the `period`.
        end_weight: 0, 1 or 2, a power of the square root of 2. The ends that lie on an axis of
            symmetry are multiplied by it in the operand, and divided by it in the result. So 0 is
            SciPy's plain transform, 1 the orthogonal one, and 2 the transpose of a plain one.
    """

    sine: bool
    type: int
    scale: str
    end_weight: int

    @property
    def name(self) -> str:
        return f"{'DST' if self.sine else 'DCT'}-{('I', 'II', 'III', 'IV')[self.type - 1]}"

    def period(self, n: Dim) -> Dim:
        """The length of the symmetric signal that `n` points stand for."""
        if self.type != 1:
            return 2 * n
        return 2 * (n + 1) if self.sine else 2 * (n - 1)

    def transposed(self) -> "Basis":
        return Basis(self.sine, inverse_type(self.type), self.scale, 2 - self.end_weight)


def inverse_type(type: int) -> int:
    return {2: 3, 3: 2}.get(type, type)


dct_p = define_primitive("jaxplug_dct", lambda basis, **_: "fft.dst" if basis.sine else "fft.dct")


def transform(
    x: jax.Array, *, basis: Basis, axis: int, lengths: Shape, overwrite: bool = False
) -> jax.Array:
    """Transforms the real `x` along `axis` and the axes after it, one for each of `lengths`.

    Along a single axis, `x` is cut or padded to the length. Along several it must have them.

    Args:
        overwrite: a hint that nothing else needs `x`, so that the result may take its memory.
    """
    return dct_p.bind(x, basis=basis, axis=axis, lengths=lengths, overwrite=overwrite)


@dct_p.def_abstract_eval
def dct_type(x: ShapedArray, *, axis: int, lengths: Shape, **_: Any) -> ShapedArray:
    shape = (*x.shape[:axis], *lengths, *x.shape[axis + len(lengths) :])
    return result_type([x], shape, x.dtype, axis)
