"""The fused kernels and their handlers, in the simulator."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxplug as jp
from tests.ops.moe.reference import (
    assert_close,
    block_scaled,
    case,
    expected,
    stored_transposed,
    with_absent_experts,
    with_gradients,
)
from tests.simulator import gpu

BF16 = jnp.bfloat16
KERNELS = ["moe_route_sm90a", "moe_bf16_sm90a", "moe_stream_sm90a"]


def simulate(f, *args):
    return gpu.on_simulated_gpu(f, *args, kernels=KERNELS)(*args)


@pytest.mark.parametrize(
    ("shape", "activation", "transposed"),
    [
        ((3, 392, 20, 7, 2), "swiglu", False),  # few tokens, and more steps than stages
        ((40, 16, 136, 1, 2), "relu", True),  # few tokens, of which one expert has two passes
        ((150, 72, 136, 1, 2), "geglu", False),  # an odd number of tiles
        ((300, 8, 264, 2, 1), "gelu", True),
    ],
)
def test_values_and_gradients(shape, activation, transposed):
    args = case(*shape, activation, BF16, strays=0)
    args[3][1, 0] = -1
    f = functools.partial(stored_transposed, activation=activation)
    results = simulate(f if transposed else with_gradients(activation=activation), *args)
    assert_close(results, expected(*args, activation))


@pytest.mark.parametrize("tokens", [2, 70])
def test_slots_without_an_expert(tokens):
    args = with_absent_experts(tokens)
    assert_close(simulate(with_gradients(), *args), expected(*args))


@pytest.mark.parametrize(
    ("block", "dtype", "transposed"),
    [((128, 48), jnp.float8_e4m3fn, True), ((None, 1), jnp.float8_e5m2, False)],
)
def test_fp8_matrices(block, dtype, transposed):
    args = case(9, 144, 80, 2, 2, dtype=BF16)
    (w_in, args[1]), (w_out, args[2]) = (block_scaled(w, block, dtype) for w in args[1:3])

    def f(x, w_in, w_out, *rest):
        return jp.moe(x, w_in.mT, w_out.mT, *rest) if transposed else jp.moe(x, w_in, w_out, *rest)

    stored = (w_in.mT, w_out.mT) if transposed else (w_in, w_out)
    assert_close(simulate(f, args[0], *stored, *args[3:5]), expected(*args)[0])


@pytest.mark.parametrize("mapped", [(0, 3, 4, 5), (1,)])
def test_examples(mapped):
    examples = [case(3, 8, 8, 2, 1, dtype=BF16, seed=seed, strays=0) for seed in range(2)]
    examples[1] = [examples[i in mapped][i] for i in range(6)]
    args = [np.stack(a) if i in mapped else a[0] for i, a in enumerate(zip(*examples, strict=True))]
    f = jax.vmap(with_gradients(), [0 if i in mapped else None for i in range(6)])
    results = simulate(f, *args)
    for index, example in enumerate(examples):
        assert_close([x[index] for x in results], expected(*example))


def call_target(**changes):
    """Calls the forward target on two examples, as an artifact could."""
    arrays = {
        "x": ((2, 4, 16), BF16),
        "w_in": ((1, 2, 16, 16), BF16),
        "w_out": ((1, 2, 16, 16), BF16),
        "weights": ((2, 4, 1), np.float32),
        "experts": ((2, 4, 1), np.int32),
        "offset": ((1,), np.int32),
        "in_scales": ((1, 0), np.float32),
        "out_scales": ((1, 0), np.float32),
        "y": ((2, 4, 16), BF16),
        "kept": ((2, 0), BF16),
        "scratch": ((2, 16384), np.uint8),
    }
    attributes = {"activation": "relu", "transpose_w_in": False, "transpose_w_out": False}
    attributes |= {f"w_{w}_block_{axis}": np.int64(0) for w in ("in", "out") for axis in "kn"}
    for name, value in changes.items():
        (arrays if name in arrays else attributes)[name] = value
    types = list(arrays.values())
    for name in KERNELS:
        gpu.add_kernels(name)
    operands = jax.device_put([np.ones(*each) for each in types[:8]], jax.devices("cpu")[0])
    results = [jax.ShapeDtypeStruct(*each) for each in types[8:]]
    return np.asarray(jax.ffi.ffi_call(_target(), results)(*operands, **attributes)[0])


@functools.cache
def _target():
    jax.ffi.register_ffi_target("simulated_moe", gpu.handler("jaxplug_moe_v1"))
    return "simulated_moe"


def test_the_handler_joins_examples_that_share_their_matrices():
    assert (call_target() == 256).all()


FP8 = ((1, 2, 16, 16), jnp.float8_e4m3fn)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": ((2, 4, 16), np.float32)}, "x must be bfloat16 or float16"),
        ({"x": ((2, 4, 12), BF16)}, "multiples of 8"),
        ({"activation": "swiglu"}, r"w_in must have .* \(2, 16, 32\)"),
        ({"activation": "tanh"}, "activation must be"),
        ({"experts": ((2, 3, 1), np.int32)}, r"experts must have .* \(4, 1\)"),
        ({"weights": ((2, 4, 1), np.int32)}, "weights has the wrong dtype"),
        ({"offset": ((0,), np.int32)}, "expert_offset must have a batch axis"),
        ({"kept": ((1, 4, 1, 16), BF16)}, "the pre-activation must have 2 examples"),
        ({"scratch": ((2, 64), np.uint8)}, "scratch must hold at least"),
        ({"w_in": FP8}, r"w_in.scales must have .* \(2, 1, 1\)"),
        ({"w_in": FP8, "w_in_block_k": np.int64(8)}, "a multiple of 128 long"),
    ],
)
def test_the_handler_checks_its_call(changes, message):
    with pytest.raises(Exception, match=message):
        call_target(**changes)
