// One step of the recurrence, and of its backward pass.
#pragma once

#include "xla_plugin/ops/recurrence/kernels/numbers.cuh"

namespace jaxplug::recurrence {

// A rule's `step` moves `state` over one step, and returns the step's output.

// h[t] = a[t] * h[t-1] + b[t]
struct Forward {
  template <class S>
  static __device__ S step(S a, S b, S& state) {
    return state = multiply_add(a, state, b);
  }
};

// db[t] = g[t] + a[t+1] * db[t+1]. The state is that product, so `a` is read without a shift.
struct Backward {
  template <class S>
  static __device__ S step(S a, S g, S& state) {
    const S output = add(g, state);
    state = multiply(a, output);
    return output;
  }
};

}  // namespace jaxplug::recurrence
