"""Each function of jp.parallel beside its plain form. As a script, one of two processes."""

import sys

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

import jaxplug as jp
from benchmarks.parallel import FORMS
from tests import processes
from tests.ops.matmul.reference import assert_close, normal, value_and_cotangents


def check(name, mesh, rows_each=3, dtype=np.float32, roundings=1):
    """Compares the product and both gradients, in the shards that this process holds."""
    form, size = FORMS[name], mesh.shape["x"]
    m, k, n = rows_each * size, 2 * size, 5 * size
    arrays = normal(0, (m, n), dtype), normal(1, (m, k), dtype), normal(2, (k, n), dtype)
    args = [
        jax.make_array_from_callback(x.shape, NamedSharding(mesh, spec), x.__getitem__)
        for x, spec in zip(arrays, (form.result, form.a, form.b), strict=True)
    ]
    ours, plain = (
        value_and_cotangents(form.over(mesh, f), *args)
        for f in (getattr(jp.parallel, name), form.plain)
    )
    for actual, expected in zip(ours, plain, strict=True):
        assert actual.dtype == expected.dtype
        for shard, wanted in zip(
            actual.addressable_shards, expected.addressable_shards, strict=True
        ):
            assert shard.index == wanted.index
            assert_close(shard.data, wanted.data, roundings)


if __name__ == "__main__":
    processes.join(*sys.argv[1:])
    for name in FORMS:
        check(name, Mesh(np.array(jax.devices()), ("x",)))
        print(name, "agrees on", jax.device_count(), "devices")
