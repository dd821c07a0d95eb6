"""Fourier transforms. Their public face is `jaxplug.fft`."""

from jaxplug._ops.fft import lowering, plain, rules  # noqa: F401 (they register their rules)
