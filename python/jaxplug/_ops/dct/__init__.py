"""Cosine and sine transforms. Their public face is `jaxplug.fft`."""

from jaxplug._ops.dct import lowering, rules  # noqa: F401 (they register their rules)
from jaxplug._ops.dct.api import dct, dctn, dst, dstn, idct, idctn, idst, idstn

__all__ = ["dct", "dctn", "dst", "dstn", "idct", "idctn", "idst", "idstn"]
