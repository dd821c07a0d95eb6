// What one call of jaxplug_convolve_real_v1 or jaxplug_convolve_grad_v1 computes, on any platform.
#pragma once

#include <string_view>
#include <vector>

#include "xla_plugin/ops/convolve/problem.h"

namespace jaxplug::convolution {

// The longest that the filter may be: in the forward pass, the shorter operand.
inline constexpr int64_t kMaxTaps = 1 << 20;
// Of a size above 1, after neighbours have been merged.
inline constexpr size_t kMaxBatchAxes = 8;
inline constexpr int64_t kMaxRows = (int64_t{1} << 31) - 1;

// An array of real signals in float32, bfloat16 or float16. Strides count elements.
struct Signals {
  DType dtype = DType::kF32;
  int64_t length = 0;  // 0 for an array that the call lacks.
  int64_t stride = 1;
  std::vector<int64_t> batch_strides;  // 0 along an axis on which it is shared, or summed.

  auto operator<=>(const Signals&) const = default;
};

// Forward, y is what ConvolveProblem defines. Backward, y is the cotangent of a convolution, and
//   x_grad[m] = sum over j of y[m - start + j] * k[j]
//   k_grad[j] = sum over m of y[m - start + j] * x[m], and over the rows that share it.
struct RealProblem {
  bool is_backward = false;
  bool correlate = false;
  int64_t start = 0;
  std::vector<int64_t> batch;  // The innermost in memory first.
  Signals x, k, y, x_grad, k_grad;

  int64_t rows() const { return element_count(batch); }

  auto operator<=>(const RealProblem&) const = default;
};

struct Buffers {
  void *x, *k, *y, *x_grad = nullptr, *k_grad = nullptr;
};

// Where the samples are among the arrays' axes, and the order of those in memory: their numbers
// from major to minor, with commas between.
struct Storage {
  int64_t axis;
  std::string_view layout;
};

// These throw unless the arguments describe such a call. The other axes are a Batch.
RealProblem make_forward(const Array& x, const Array& k, const Array& y, int64_t start,
                         bool correlate, Storage storage);
// If k and x_grad have no samples, only k_grad is computed.
RealProblem make_backward(const Array& y, const Array& x, const Array& k, const Array& x_grad,
                          const Array& k_grad, int64_t start, Storage storage);

// The same convolution, which must be real and in single precision.
RealProblem as_real_problem(const ConvolveProblem& problem);

}  // namespace jaxplug::convolution
