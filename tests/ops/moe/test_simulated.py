"""The fused kernels and their handlers, in the simulator."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxplug as jp
from tests.ops.moe.reference import (
    assert_close,
    case,
    expected,
    fp8_case,
    stored_transposed,
    with_absent_experts,
    with_gradients,
)
from tests.simulator import gpu

BF16 = jnp.bfloat16
KERNELS = ["moe_route_sm90a", "moe_bf16_sm90a", "moe_stream_sm90a", "moe_few_slots_sm90a"]


def simulate(f, *args):
    """The kernel for few slots needs a block for each of them and each strip."""
    hopper = gpu.Gpu(sm_count=64) if args[3].size <= 32 else gpu.HOPPER
    return gpu.on_simulated_gpu(f, *args, kernels=KERNELS, gpu=hopper)(*args)


@pytest.mark.parametrize(
    ("shape", "activation", "transposed"),
    [
        ((3, 840, 20, 7, 2), "swiglu", False),  # few slots, and more steps than stages
        ((5, 136, 200, 3, 6), "gelu", True),  # few slots, and experts with two passes
        ((1, 8, 400, 9, 8), "geglu", False),  # one token with many strips
        ((17, 392, 20, 7, 2), "swiglu", False),  # few tokens, and more steps than stages
        ((40, 16, 136, 1, 2), "relu", True),  # few tokens, of which one expert has two passes
        ((150, 72, 136, 1, 2), "geglu", False),  # an odd number of tiles
        ((1050, 8, 264, 1, 1), "relu", False),  # half-empty tiles that keep pace
        ((300, 8, 264, 2, 1), "gelu", True),
    ],
)
def test_values_and_gradients(shape, activation, transposed):
    args = case(*shape, activation, BF16, strays=0)
    args[3][-1, 0] = -1
    f = functools.partial(stored_transposed, activation=activation)
    results = simulate(f if transposed else with_gradients(activation=activation), *args)
    assert_close(results, expected(*args, activation))


@pytest.mark.parametrize("tokens", [2, 20, 70])
def test_slots_without_an_expert(tokens):
    args = with_absent_experts(tokens)
    assert_close(simulate(with_gradients(), *args), expected(*args))


@pytest.mark.parametrize(
    ("shape", "blocks", "fp8", "transposed", "activation"),
    [
        ((9, 144, 144, 2, 2), [(128, 48)] * 2, jnp.float8_e4m3fn, True, "swiglu"),  # few slots
        ((9, 144, 80, 2, 2), [None, (None, 1)], jnp.float8_e5m2, False, "relu"),
        ((17, 144, 80, 2, 2), [(128, 48)] * 2, jnp.float8_e4m3fn, True, "swiglu"),  # few tokens
        ((17, 144, 80, 2, 2), [(None, 1)] * 2, jnp.float8_e5m2, False, "swiglu"),
        ((140, 144, 80, 1, 1), [(128, 1)] * 2, jnp.float8_e4m3fn, True, "swiglu"),  # tiles
        ((70, 144, 272, 1, 1), [(128, 128), None], jnp.float8_e5m2, False, "gelu"),
    ],
)
def test_fp8_matrices(shape, blocks, fp8, transposed, activation):
    f, args, results = fp8_case(shape, blocks, BF16, fp8, transposed, activation)
    assert_close(simulate(f, *args), results)


def test_the_derivative_goes_straight_through_matrices_that_are_read_as_fp8():
    def quantizing(x, w_in, *rest):
        return jp.moe(x, jp.quantize(w_in.mT, (128, 128)).mT, *rest)

    args = case(70, 144, 16, 1, 1, dtype=BF16, strays=0)
    rounded = jp.quantize(args[1], (128, 128)).dequantize()
    assert_close(simulate(with_gradients(quantizing), *args), expected(args[0], rounded, *args[2:]))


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
