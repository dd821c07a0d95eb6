// What one call of jaxplug_convolve_v1 computes, on any platform.
#pragma once

#include <cstdint>
#include <vector>

#include "xla_plugin/ops/fft/problem.h"

namespace jaxplug {

// For each row, and each i below y_length, with x zero outside its range:
//   convolution  y[i] = sum over j of x[i + start - j] * k[j]
//   correlation  y[i] = sum over j of x[i - start + j] * k[j], with no conjugate
// The derivatives of either are again of these two forms.
struct ConvolveProblem {
  // Strides count rows, and are 0 for an operand that is shared along the axis.
  struct BatchAxis {
    int64_t size;
    int64_t x_stride;
    int64_t k_stride;

    auto operator<=>(const BatchAxis&) const = default;
  };

  DType precision;  // kF32 or kF64.
  bool is_complex;
  bool correlate;
  int64_t x_length;
  int64_t k_length;
  int64_t y_length;
  int64_t start;
  int64_t x_rows;  // In the buffer, whether or not they are read.
  int64_t k_rows;
  std::vector<BatchAxis> batch;  // Outermost first, merged where possible, none of size 1.

  // The rows of y, which are dense, and the operands' rows that go into one of them.
  int64_t rows() const;
  int64_t x_row(int64_t row) const;
  int64_t k_row(int64_t row) const;

  // Where y begins in the full convolution. A correlation is one with k reversed, and its window
  // may begin before it.
  int64_t window_start() const { return correlate ? k_length - 1 - start : start; }

  auto operator<=>(const ConvolveProblem&) const = default;
};

// The samples of an operand that reach `count` results from `start` on. There may be none.
struct Reach {
  int64_t begin, end;

  int64_t length() const { return end - begin; }
};
Reach reach(int64_t length, int64_t other_length, int64_t start, int64_t count);

// The shortest cyclic convolution in which nothing wraps around into those results.
int64_t wrap_free_length(int64_t x_length, int64_t k_length, int64_t start, int64_t count);

// Throws unless the arguments describe a convolution along the last axis. The others are a Batch.
ConvolveProblem make_convolve_problem(const Array& x, const Array& k, const Array& y, int64_t start,
                                      bool correlate);

}  // namespace jaxplug
