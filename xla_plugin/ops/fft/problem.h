// What one call of jaxplug_fft_v1 computes, on any platform.
#pragma once

#include <compare>
#include <cstdint>
#include <string_view>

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

// The factor that "1", "1/sqrt(n)" or "1/n" stands for. Throws for any other text.
double scale_factor(std::string_view scale, int64_t n);

// Throws unless the array is real or complex, in single or double precision.
void check_signal(const Array& array);

// Throws unless the arguments describe a transform. `scale` is "1", "1/sqrt(n)" or "1/n".
FftProblem make_fft_problem(const Array& x, const Array& y, int64_t axis, int64_t n, bool inverse,
                            std::string_view scale);

}  // namespace jaxplug
