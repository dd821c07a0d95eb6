"""A mixture-of-experts layer: fused kernels on Hopper, and grouped products elsewhere."""

from jaxplug._ops.moe import lowering, rules  # noqa: F401 (they register their rules)
from jaxplug._ops.moe.api import moe

__all__ = ["moe"]
