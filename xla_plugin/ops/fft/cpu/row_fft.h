// The complex FFT of one contiguous row.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "xla_plugin/cpu/executor.h"
#include "xla_plugin/ops/fft/cpu/cost_model.h"
#include "xla_plugin/ops/fft/cpu/pass_kernels.h"

namespace jaxplug::cpu {

template <class T>
class RowFft {
 public:
  virtual ~RowFft() = default;

  // The forward transform of x, its imaginary parts times im_sign. x and y are interleaved, and
  // may be the same. `work` is aligned and holds work_size(executor) scalars. `ahead` has the
  // caller's next row, which is fetched if rows are short enough to stay in the cache.
  virtual void transform(const T* x, T im_sign, T* y, PartScale<T> scale, T* work, Lookahead& ahead,
                         Executor& executor) const = 0;
  virtual int64_t work_size(const Executor& executor) const = 0;
  virtual size_t bytes() const = 0;
};

// The four-step algorithm: transforms of a matrix's columns, twiddle factors, then of its rows.
template <class T>
std::unique_ptr<RowFft<T>> make_four_step_fft(const Split& split);

// The same for a split that `is_short`.
template <class T>
std::unique_ptr<RowFft<T>> make_short_row_fft(int64_t columns);

// Bluestein's algorithm, for lengths with no split.
template <class T>
std::unique_ptr<RowFft<T>> make_chirp_fft(int64_t n);

}  // namespace jaxplug::cpu
