// Kernels for an interleaved row that is seen as a matrix with one row for each SIMD lane.
// `twiddles` has lanes - 1 vectors for each group of its columns. Both kernels fetch a row's worth
// of each stream that they are given.
#pragma once

#include <cstdint>

#include "xla_plugin/ops/fft/cpu/pass_kernels.h"

namespace jaxplug::cpu {

template <class T>
struct ShortRowKernels {
  // Transforms the columns, multiplies by the twiddle factors and transposes, into one group.
  void (*split)(const T* row, T im_sign, int64_t columns, const T* twiddles, T* data,
                LineStream& ahead);
  // The whole transform, where there are as many columns as rows. `target` may be the row.
  void (*square)(const T* row, T im_sign, const T* twiddles, T* target, PartScale<T> scale,
                 Lookahead& ahead);
};

JAXPLUG_SIMD_DECLARE(template <class T> const ShortRowKernels<T>& short_row_kernels();)

}  // namespace jaxplug::cpu
