"""Bad arguments, to the function and to the targets that an artifact reaches without it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxplug as jp

X = np.ones((4, 3), np.float32)
STATE = np.ones((1, 3), np.float32)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"a": X[:2]}, ValueError, r"a of shape \(2, 3\) does not broadcast against b"),
        ({"axis": 2}, ValueError, "axis 2 is out of range"),
        ({"a": 0.5, "b": 1.0}, ValueError, r"axis 0 is out of range.*shape \(\)"),
        ({"axis": 1.0}, TypeError, "axis must be an integer"),
        ({"reverse": "yes"}, TypeError, "reverse must be True or False"),
        ({"initial": X}, ValueError, r"initial of shape \(4, 3\) does not broadcast to \(3,\)"),
        ({"initial": X[:, 0]}, ValueError, r"initial of shape \(4,\)"),
        ({"a": 2, "b": np.ones(3, np.int32)}, TypeError, "dtype int32. Convert them"),
        ({"b": [1.0, 2.0]}, TypeError, "b must be an array or a scalar, got list"),
        ({"a": None}, TypeError, "a must be an array"),
    ],
)
def test_bad_arguments(changes, error, message):
    with pytest.raises(error, match=message):
        jp.linear_recurrence(**{"a": X, "b": X, **changes})


def test_a_traced_option_says_to_make_it_static():
    with pytest.raises(TypeError, match=r"(?s)axis must be an integer.*static"):
        jax.jit(jp.linear_recurrence)(X, X, 0)


def call(target, operands, results, axis=0, memory_axis=0):
    jp.linear_recurrence(X, X)  # Registers the targets.
    scratch = jax.ShapeDtypeStruct((0,), np.uint8)
    types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in results]
    attributes = {"axis": np.int64(axis), "memory_axis": np.int64(memory_axis), "reverse": False}
    return jax.block_until_ready(
        jax.ffi.ffi_call(target, [*types, scratch])(*operands, **attributes)
    )


def call_forward(a=X, b=X, initial=STATE, h=X, **axes):
    return call("jaxplug_recurrence_v1", (a, b, initial), (h,), **axes)[0]


def call_mixed(a=X, b=X, initial=STATE, h=X):
    return call("jaxplug_recurrence_mixed_v1", (a, b, initial), (h,))[0]


def call_backward(a=X, h_grad=X, initial=STATE, h=X, b_grad=X, a_grad=X, initial_grad=STATE):
    operands, results = (a, h_grad, initial, h), (b_grad, a_grad, initial_grad)
    return call("jaxplug_recurrence_grad_v1", operands, results)[:3]


@pytest.mark.parametrize(
    ("target", "changes", "message"),
    [
        (call_forward, {"a": X.astype(np.int32)}, "a must be float16"),
        (call_forward, {"a": X.astype(np.float16)}, "a must have the first result's dtype"),
        (call_forward, {"b": X.astype(np.float16)}, "b must have the first result's dtype"),
        (call_forward, {"a": X[0]}, "a must have rank 2"),
        (call_forward, {"a": X[:2]}, "does not broadcast"),
        (call_forward, {"a": X[:, :0]}, "does not broadcast"),
        (call_forward, {"a": np.ones((4, 5), np.float32)}, "does not broadcast"),
        (call_forward, {"b": X[:3]}, r"b must have shape \(4, 3\)"),
        (call_forward, {"initial": X}, r"initial must have shape \(1, 3\)"),
        (call_forward, {"axis": 2}, "axis 2 is out of range"),
        (call_forward, {"memory_axis": -1}, "axis -1 is out of range"),
        (call_mixed, {"b": X.astype(np.complex64)}, "b must be float16, bfloat16 or float32"),
        (call_mixed, {"h": X.astype(np.complex64)}, "h must be float16, bfloat16 or float32"),
        (call_mixed, {"initial": STATE.astype(np.int32)}, "initial must be float16"),
        (call_backward, {"h_grad": STATE}, "h_grad must have shape"),
        (call_backward, {"h": X[:0]}, "h must have shape"),
        (call_backward, {"a_grad": STATE}, "a_grad must have shape"),
        (call_backward, {"initial_grad": X}, "initial_grad must have shape"),
    ],
)
def test_the_targets_check_their_buffers(target, changes, message):
    with pytest.raises(Exception, match=f"jaxplug: linear_recurrence: .*{message}"):
        target(**changes)


def test_the_targets_need_no_scratch():
    ones = np.ones((100_000, 1), np.float32)
    h = call_forward(ones, ones, ones[:0], ones)
    np.testing.assert_array_equal(h[:, 0], np.arange(1, 100_001))


def test_with_no_steps_the_initial_state_has_a_zero_gradient():
    none = X[:0]
    np.testing.assert_array_equal(call_backward(none, none, STATE, none, none, none)[2], 0 * STATE)


def test_too_many_alternations_of_shared_axes():
    with pytest.raises(Exception, match="broadcast it along some of them first"):
        jp.linear_recurrence(jnp.ones((1, 2) * 9), jnp.ones((2,) * 18)).block_until_ready()
