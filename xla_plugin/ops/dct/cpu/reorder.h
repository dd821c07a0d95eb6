// The steps that turn an FFT into a cosine or sine transform.
//
//   type   the FFT                              before it                 after it
//   1      real to complex, of the period       extend symmetrically      take one part
//   2      real to complex, of n                even samples, then odd    twiddle
//                                               ones backwards
//   3      complex to real, of n                twiddle                   undo that order
//   4      complex, of n / 2, or of an odd n    reorder and twiddle       twiddle
//
// A sine of types 2 to 4 is the cosine with one side reversed and every other sign of the other
// side changed. The results lack the pass's scale, and in types 2 and 4 a factor of 2.
#pragma once

#include <cstdint>

#include "xla_plugin/cpu/simd_level.h"

namespace jaxplug::cpu {

template <class T>
struct Reordering {
  int type;
  bool sine;
  int64_t n;
  T end_weight;
  // Interleaved, with w(a) = exp(-pi i a / n). Types 2 and 3 have w(k / 2) for k up to n / 2. Type
  // 4 has w(k + 1 / 8) for k below n / 2, or at an odd n, w(k) and then w(k / 2 + 1 / 4) below n.
  const T* twiddles;
};

// A number is a scalar in `line`, and a vector with one line in each lane in `lanes`.
template <class T>
struct ReorderSteps {
  // Writes scalar s of the FFT's input to fft[s * spread].
  void (*before)(const Reordering<T>& how, const T* x, T* fft, int spread);
  // Reads scalar s of the FFT's result from fft[slots[s]] in lanes, and from fft[s] in a line.
  void (*after)(const Reordering<T>& how, const T* fft, const int32_t* slots, T* y);
};

template <class T>
struct ReorderKernels {
  ReorderSteps<T> line, lanes;
};

JAXPLUG_SIMD_DECLARE(template <class T> const ReorderKernels<T>& reorder_kernels();)

}  // namespace jaxplug::cpu
