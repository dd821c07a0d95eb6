"""Dense and grouped matrix products: our kernels on Hopper, and plain JAX elsewhere."""

from jaxplug._ops.matmul import lowering, rules, scaled_lowering  # noqa: F401 (they register their rules)
from jaxplug._ops.matmul.api import matmul, ragged_dot
from jaxplug._ops.matmul.quantize import quantize
from jaxplug._ops.matmul.scaled import Scaled

__all__ = ["Scaled", "matmul", "quantize", "ragged_dot"]
