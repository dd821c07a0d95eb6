"""jp.parallel against the plain collectives, on CPU devices, and its schedule for four H100s."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

import jaxplug as jp
from benchmarks import parallel as benchmark
from benchmarks.parallel import FORMS
from tests import processes
from tests.ops.matmul import collectives, h100
from tests.ops.matmul.reference import assert_close, normal, wide
from tests.ops.schedule import letters


def ring(size):
    return Mesh(np.array(jax.devices("cpu")[:size]), ("x",))


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize(("size", "rows_each"), [(2, 1), (4, 3), (8, 2)])
def test_values_and_gradients(name, size, rows_each):
    collectives.check(name, ring(size), rows_each)


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("size", [1, 3])
def test_leading_axes_in_bfloat16_on_a_mesh_of_two_axes(name, size):
    form = FORMS[name]
    mesh = Mesh(np.array(jax.devices("cpu")[: 2 * size]).reshape(2, size), ("batch", "x"))
    form = form._replace(a=P("batch", *form.a), result=P("batch", *form.result))
    a, b = normal(0, (4, 6, 12)), normal(1, (12, 9))
    result = jax.jit(form.over(mesh, getattr(jp.parallel, name)))(a, b)
    assert result.dtype == jnp.bfloat16
    assert_close(result, wide(a) @ wide(b), roundings=size)


def test_two_processes():
    outputs = processes.run_two("tests.ops.matmul.collectives")
    assert [output.count("agrees on 4 devices") for output in outputs] == [len(FORMS)] * 2


def schedule(text):
    """A letter for each product (P), and each collective's start, end or blocking run: ( ) C."""
    opcodes = "collective-permute|all-reduce"
    return letters(text, '"jaxplug_matmul_v1"', opcodes, kernel="P", blocking="C")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("all_gather_matmul", "(P)(P)(P)P"),
        ("matmul_reduce_scatter", "P(P)(P)(P)(P)(P)(P)P"),
        ("matmul_all_reduce", "P(P)(P)(P)C"),
        ("all_to_all_matmul", "(P)(P)(P)P"),
        ("matmul_all_to_all", "P(P)(P)(P)"),
    ],
)
def test_products_run_during_transfers_on_four_h100s(name, expected):
    mesh, form = h100.mesh(), FORMS[name]
    specs = [h100.spec(mesh, (2048, 2048), partition) for partition in (form.a, form.b)]
    text = h100.compile_text(form.over(mesh, getattr(jp.parallel, name)), *specs)
    assert schedule(text) == expected
    # Partial sums grow in place: nothing copies or adds a matrix.
    assert not re.search(r"f(16|32)\[\d+,\d+\]\S* (copy|add)\(", text)


def test_the_benchmark_runs(capsys):
    benchmark.compare("matmul_all_reduce", ring(2), 8, 8, 8)
    assert "plain" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "a_shape", "b_shape", "axis", "message"),
    [
        ("all_gather_matmul", (4, 3), (3, 4), "y", "axis_name='y' is not a mesh axis here"),
        ("matmul_all_reduce", (4, 3), (4, 4), "x", r"\(K, N\), got \(4, 3\) and \(4, 4\)"),
        ("all_to_all_matmul", (4, 3), (3, 4), "x", r"\(2 K, N\), got"),
        ("all_to_all_matmul", (5, 3), (6, 4), "x", r"rows of a \(5\) must divide evenly"),
        ("matmul_reduce_scatter", (5, 3), (3, 4), "x", r"rows of a \(5\) must divide evenly"),
        ("matmul_all_to_all", (4, 3), (3, 5), "x", r"columns of b \(5\) must divide evenly"),
    ],
)
def test_bad_arguments(name, a_shape, b_shape, axis, message):
    def f():
        return getattr(jp.parallel, name)(jnp.ones(a_shape), jnp.ones(b_shape), axis)

    with pytest.raises(ValueError, match=message):
        jax.eval_shape(jax.shard_map(f, mesh=ring(2), in_specs=(), out_specs=P("x")))
