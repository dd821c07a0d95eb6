"""The short-time Fourier transform and its inverse."""

from jaxplug._ops.stft import lowering, rules  # noqa: F401 (they register their rules)
from jaxplug._ops.stft.api import istft, stft

__all__ = ["istft", "stft"]
