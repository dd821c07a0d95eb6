// What one call of jaxplug_fft_v1 or jaxplug_fftn_v1 computes, on any platform.
#pragma once

#include <compare>
#include <cstdint>
#include <string_view>
#include <vector>

#include "xla_plugin/core/array.h"

namespace jaxplug {

// The longest axis, and the longest transform, that the FFT and convolution targets accept.
inline constexpr int64_t kMaxSignalLength = int64_t{1} << 40;

enum class FftKind { kComplexToComplex, kRealToComplex, kComplexToReal };

// y[o, k, i] = scale * sum over j < n of x[o, j, i] * exp(-2 pi i j k / n), or +2 pi i if inverse.
//
// x is (outer, input_length, inner) and y is (outer, output_length, inner), both row-major.
// x counts as zero past input_length, and is not read past n. The complex side of a real transform
// holds bins 0 to n / 2 of a Hermitian sequence; as an input, the imaginary parts of bin 0 and of
// the Nyquist bin are ignored. x and y may be one buffer when they have the same type.
struct FftProblem {
  FftKind kind;
  DType precision;  // kF32 or kF64.
  bool inverse;
  double scale;
  int64_t outer;
  int64_t inner;
  int64_t n;
  int64_t input_length;
  int64_t output_length;

  auto operator<=>(const FftProblem&) const = default;
};

// The transform along two or more adjacent axes, of which only the last may be real.
//
// x and y are (outer, lengths..., inner), except that the complex side of a real transform has
// n / 2 + 1 bins on the last of those axes. Nothing is padded or cut. x and y may be one buffer
// when they have the same type.
struct FftnProblem {
  FftKind kind;
  DType precision;
  bool inverse;
  double scale;  // For all axes together.
  int64_t outer;
  int64_t inner;
  std::vector<int64_t> lengths;

  // One transform for each axis, in the order in which they run: from the last axis to the first,
  // or the other way if the result is real. The last of them has the whole scale.
  std::vector<FftProblem> steps() const;

  auto operator<=>(const FftnProblem&) const = default;
};

// The factor that "1", "1/sqrt(n)" or "1/n" stands for. Throws for any other text.
double scale_factor(std::string_view scale, int64_t n);

// Throws unless the array is real or complex, in single or double precision.
void check_signal(const Array& array);

// Throws unless the arguments describe a transform. `scale` is "1", "1/sqrt(n)" or "1/n".
FftProblem make_fft_problem(const Array& x, const Array& y, int64_t axis, int64_t n, bool inverse,
                            std::string_view scale);

// Likewise. `scale` applies to each axis.
FftnProblem make_fftn_problem(const Array& x, const Array& y, int64_t axis, Shape lengths,
                              bool inverse, std::string_view scale);

}  // namespace jaxplug
