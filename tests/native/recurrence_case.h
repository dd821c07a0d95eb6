// A recurrence with its backward pass, and a scalar loop to check them by. Buffers have their exact
// size, so that sanitizers see a stray access.
#pragma once

#include <doctest/doctest.h>

#include <cmath>
#include <complex>
#include <limits>
#include <random>
#include <vector>

#include "xla_plugin/ops/recurrence/decode.h"

namespace jaxplug::recurrence {

// Read as if broadcast along axes of size 1.
template <class T>
struct Tensor {
  static constexpr bool kIsReal = std::is_floating_point_v<T>;

  Tensor(std::vector<int64_t> sizes, int seed)
      : shape(std::move(sizes)), values(shape[0] * shape[1] * shape[2]) {
    std::mt19937 random(seed);
    std::uniform_real_distribution<float> uniform(-0.7, 0.7);
    for (T& value : values) {
      value = uniform(random);
      if constexpr (!kIsReal) value.imag(uniform(random));
    }
  }

  Array array() {
    const DType real = sizeof(T) == 4 ? DType::kF32 : DType::kF64;
    const DType complex = sizeof(T) == 8 ? DType::kC64 : DType::kC128;
    return {kIsReal ? real : complex, shape, values.data()};
  }

  T operator()(int64_t outer, int64_t t, int64_t inner) const {
    return values[(outer % shape[0] * shape[1] + t % shape[1]) * shape[2] + inner % shape[2]];
  }

  std::vector<int64_t> shape;
  std::vector<T> values;
};

template <class T>
struct Case {
  std::vector<int64_t> shape;  // (outer, length, inner)
  int shared = 0;              // Bit i makes axis i of `a` have size 1.
  bool reverse = false;

  Tensor<T> a{without(shared), 1}, b{shape, 2}, initial{without(2), 3}, h_grad{shape, 4};
  Tensor<T> h{shape, 5}, b_grad{shape, 6}, a_grad{shape, 7}, initial_grad{without(2), 8};

  std::vector<int64_t> without(int axes) const {
    std::vector<int64_t> sizes = shape;
    for (int i = 0; i < 3; ++i) sizes[i] = axes >> i & 1 ? 1 : shape[i];
    return sizes;
  }

  // Calls `run` on the forward problem and then on the backward one.
  template <class Run>
  void call(const Run& run) {
    run(make_forward(a.array(), b.array(), initial.array(), h.array(), {1, 1, reverse}));
    run(make_backward(a.array(), h_grad.array(), initial.array(), h.array(), b_grad.array(),
                      a_grad.array(), initial_grad.array(), {1, 1, reverse}));
  }

  template <class Run>
  void check(const Run& run) {
    call(run);
    int64_t wrong = 0;
    for (int64_t i = 0; i < shape[0] * shape[2]; ++i) wrong += errors(i / shape[2], i % shape[2]);
    CHECK_MESSAGE(wrong == 0, wrong, " of (", shape[0], ", ", shape[1], ", ", shape[2],
                  "), element ", static_cast<int>(a.array().dtype), ", shared ", shared,
                  ", reverse ", reverse);
  }

  int64_t errors(int64_t o, int64_t i) const {
    int64_t wrong = 0;
    const double tolerance = 100 * std::numeric_limits<decltype(std::abs(T{}))>::epsilon();
    const auto compare = [&](T x, T y) {
      const bool both_nan = std::isnan(std::abs(x)) && std::isnan(std::abs(y));
      wrong += !(x == y || both_nan || std::abs(x - y) < tolerance);
    };
    const auto time = [&](int64_t step) { return reverse ? shape[1] - 1 - step : step; };
    T state = initial(o, 0, i);
    for (int64_t step = 0; step < shape[1]; ++step) {
      state = a(o, time(step), i) * state + b(o, time(step), i);
      compare(h(o, time(step), i), state);
    }
    state = 0;
    for (int64_t step = shape[1] - 1; step >= 0; --step) {
      const int64_t t = time(step);
      state += h_grad(o, t, i);
      compare(b_grad(o, t, i), state);
      compare(a_grad(o, t, i), state * (step == 0 ? initial(o, 0, i) : h(o, time(step - 1), i)));
      state *= a(o, t, i);
    }
    compare(initial_grad(o, 0, i), state);
    return wrong;
  }
};

}  // namespace jaxplug::recurrence
