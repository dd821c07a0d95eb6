#include "xla_plugin/ops/fft/problem.h"

#include <algorithm>
#include <cmath>

#include "xla_plugin/core/error.h"

namespace jaxplug {
namespace {

FftKind kind_of(const Array& x, const Array& y) {
  require(is_complex(x.dtype) || is_complex(y.dtype),
          "x and y are both real; at least one must be complex");
  if (!is_complex(x.dtype)) return FftKind::kRealToComplex;
  return is_complex(y.dtype) ? FftKind::kComplexToComplex : FftKind::kComplexToReal;
}

void check_signals(const Array& x, const Array& y) {
  check_signal(x);
  check_signal(y);
  require(real_type(x.dtype) == real_type(y.dtype), "x and y must have the same precision");
  require(x.rank() == y.rank(), "x has rank ", x.rank(), " but y has rank ", y.rank());
}

void check_length(int64_t n) {
  require(n >= 1 && n <= kMaxSignalLength, "the transform length is ", n, "; it must be from 1 to ",
          kMaxSignalLength);
}

}  // namespace

double scale_factor(std::string_view scale, int64_t n) {
  if (scale == "1") return 1.0;
  if (scale == "1/n") return 1.0 / static_cast<double>(n);
  require(scale == "1/sqrt(n)", "scale is '", scale, "'; it must be '1', '1/sqrt(n)' or '1/n'");
  return 1.0 / std::sqrt(static_cast<double>(n));
}

void check_signal(const Array& array) {
  require(real_type(array.dtype) == DType::kF32 || real_type(array.dtype) == DType::kF64,
          array.name, " must be float32, float64, complex64 or complex128");
}

FftProblem make_fft_problem(const Array& x, const Array& y, int64_t axis, int64_t n, bool inverse,
                            std::string_view scale) {
  check_signals(x, y);
  require(axis >= 0 && axis < x.rank(), "axis ", axis, " is out of range for rank ", x.rank());
  check_length(n);

  FftProblem problem{.kind = kind_of(x, y),
                     .precision = real_type(x.dtype),
                     .inverse = inverse,
                     .scale = scale_factor(scale, n),
                     .outer = 1,
                     .inner = 1,
                     .n = n,
                     .input_length = x.shape[axis],
                     .output_length = y.shape[axis]};
  const int64_t expected = problem.kind == FftKind::kRealToComplex ? n / 2 + 1 : n;
  require(problem.output_length == expected, "y has size ", problem.output_length, " on axis ",
          axis, ", but a transform of length ", n, " gives ", expected);
  for (int64_t d = 0; d < x.rank(); ++d) {
    if (d == axis) continue;
    require(x.shape[d] == y.shape[d], "x has size ", x.shape[d], " on axis ", d, " but y has size ",
            y.shape[d]);
    (d < axis ? problem.outer : problem.inner) *= x.shape[d];
  }
  return problem;
}

FftnProblem make_fftn_problem(const Array& x, const Array& y, int64_t axis, Shape lengths,
                              bool inverse, std::string_view scale) {
  check_signals(x, y);
  const int64_t count = std::ssize(lengths);
  require(count >= 2, "lengths must hold two or more, not ", count);
  require(axis >= 0 && axis <= x.rank() - count, count, " axes from axis ", axis,
          " are out of range for rank ", x.rank());
  FftnProblem problem{.kind = kind_of(x, y),
                      .precision = real_type(x.dtype),
                      .inverse = inverse,
                      .scale = 1,
                      .outer = element_count(x.shape.first(axis)),
                      .inner = element_count(x.shape.subspan(axis + count)),
                      .lengths = {lengths.begin(), lengths.end()}};
  for (int64_t n : lengths) {
    check_length(n);
    problem.scale *= scale_factor(scale, n);
  }
  const bool is_real = problem.kind != FftKind::kComplexToComplex;
  for (const Array* array : {&x, &y}) {
    std::vector<int64_t> expected(x.shape.begin(), x.shape.end());
    std::ranges::copy(lengths, expected.begin() + axis);
    if (is_real && is_complex(array->dtype)) expected[axis + count - 1] = lengths.back() / 2 + 1;
    require(std::ranges::equal(array->shape, expected), array->name, " has shape ",
            ShapeText{array->shape}, ", but a transform of lengths ", ShapeText{lengths}, " needs ",
            ShapeText{expected});
  }
  return problem;
}

std::vector<FftProblem> FftnProblem::steps() const {
  std::vector<int64_t> spectrum = lengths;
  if (kind != FftKind::kComplexToComplex) spectrum.back() = lengths.back() / 2 + 1;
  const bool is_empty = outer == 0 || inner == 0;  // Its other sizes may be too large to multiply.
  std::vector<FftProblem> steps;
  for (size_t d = 0; d < lengths.size(); ++d) {
    const FftKind own = d + 1 == lengths.size() ? kind : FftKind::kComplexToComplex;
    steps.push_back({.kind = own,
                     .precision = precision,
                     .inverse = inverse,
                     .scale = 1,
                     .outer = is_empty ? 0 : outer * element_count(Shape(spectrum).first(d)),
                     .inner = is_empty ? 0 : inner * element_count(Shape(spectrum).subspan(d + 1)),
                     .n = lengths[d],
                     .input_length = own == FftKind::kComplexToReal ? spectrum[d] : lengths[d],
                     .output_length = own == FftKind::kRealToComplex ? spectrum[d] : lengths[d]});
  }
  if (kind != FftKind::kComplexToReal) std::ranges::reverse(steps);
  steps.back().scale = scale;
  return steps;
}

}  // namespace jaxplug
