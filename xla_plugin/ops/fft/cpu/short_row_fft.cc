// The four-step algorithm on a matrix with one row for each lane. The columns' transforms, the
// twiddle factors and the transposition are then one kernel, which works in registers.
#include <algorithm>

#include "xla_plugin/cpu/aligned_buffer.h"
#include "xla_plugin/ops/fft/cpu/lane_fft.h"
#include "xla_plugin/ops/fft/cpu/move_kernels.h"
#include "xla_plugin/ops/fft/cpu/row_fft.h"
#include "xla_plugin/ops/fft/cpu/short_row_kernels.h"

namespace jaxplug::cpu {
namespace {

template <class T>
class ShortRowFft final : public RowFft<T> {
 public:
  explicit ShortRowFft(int64_t columns) : across_(columns) {
    const int lanes = across_.lanes();
    const Roots<T> roots(lanes * columns);
    twiddles_ = AlignedBuffer<T>(across_.groups(columns) * (lanes - 1) * across_.element_size());
    T* element = twiddles_.data();
    for (int64_t next = 0; next < columns; next += lanes) {
      const int64_t first = std::min(next, columns - lanes);
      for (int k = 1; k < lanes; ++k, element += across_.element_size()) {
        for (int lane = 0; lane < lanes; ++lane) {
          const std::complex<T> root = roots(k * (first + best_move_kernels<T>().lane_item(lane)));
          element[lane] = root.real();
          element[lanes + lane] = root.imag();
        }
      }
    }
  }

  void transform(const T* x, T im_sign, T* y, PartScale<T> scale, T* work, Lookahead& ahead,
                 Executor&) const override {
    const int lanes = across_.lanes();
    if (across_.length() == lanes) {
      return kernels_.square(x, im_sign, twiddles_.data(), y, scale, ahead);
    }
    kernels_.split(x, im_sign, across_.length(), twiddles_.data(), work, ahead.streams[0]);
    ahead.pace = pace_;
    across_.transform_to(work, {y, 2 * lanes, lanes}, scale, work + across_.group_size(), ahead);
  }

  int64_t work_size(const Executor&) const override {
    return across_.group_size() + across_.work_size();
  }

  size_t bytes() const override { return across_.bytes() + twiddles_.bytes(); }

 private:
  const ShortRowKernels<T>& kernels_ = JAXPLUG_SIMD_SELECT(short_row_kernels<T>());
  LaneFft<T> across_;
  int pace_ = pace_for(across_.passes());
  AlignedBuffer<T> twiddles_;
};

}  // namespace

template <class T>
std::unique_ptr<RowFft<T>> make_short_row_fft(int64_t columns) {
  return std::make_unique<ShortRowFft<T>>(columns);
}

template std::unique_ptr<RowFft<float>> make_short_row_fft(int64_t);
template std::unique_ptr<RowFft<double>> make_short_row_fft(int64_t);

}  // namespace jaxplug::cpu
