#include <algorithm>

#include "xla_plugin/ops/fft/cpu/lane_fft.h"
#include "xla_plugin/ops/fft/cpu/move_kernels.h"
#include "xla_plugin/ops/fft/cpu/row_fft.h"
#include "xla_plugin/ops/fft/cpu/tasks.h"

namespace jaxplug::cpu {
namespace {

// A larger table of twiddle factors costs more to fetch than to rebuild from two small ones.
constexpr int64_t kMaxFullTableBytes = 64 << 10;

// Past this, the next row would not stay in the cache while the present one is transformed.
constexpr int64_t kMaxShortRowBytes = 256 << 10;

// In the first phase the lanes are adjacent columns of x, seen as a rows-by-columns matrix. In the
// second they are adjacent rows of that matrix, which are adjacent bins of y.
template <class T>
class FourStepFft final : public RowFft<T> {
 public:
  explicit FourStepFft(const Split& split)
      : down_(split.rows),
        across_(split.columns),
        column_panels_(split.columns, down_.lanes(),
                       groups_per_panel(down_.group_size() * sizeof(T))),
        row_panels_(split.rows, down_.lanes(), groups_per_panel(across_.group_size() * sizeof(T))),
        matrix_size_(down_.groups(split.rows) * across_.group_size()),
        panel_size_(down_.groups(column_panels_.max_width()) * down_.group_size()),
        worker_size_(panel_size_ + std::max(down_.work_size(), across_.work_size())) {
    make_twiddles();
  }

  void transform(const T* x, T im_sign, T* y, PartScale<T> scale, T* work, Lookahead& ahead,
                 Executor& executor) const override {
    if (matrix_size_ * sizeof(T) > kMaxShortRowBytes || executor.num_threads() > 1) {
      return transform_long(x, im_sign, y, scale, work, executor);
    }
    ahead.pace = pace_for(down_.passes() + 1 + across_.passes());
    for (int64_t panel = 0; panel < column_panels_.count(); ++panel) {
      transform_columns(panel, x, im_sign, work, work + matrix_size_, ahead);
    }
    for (int64_t panel = 0; panel < row_panels_.count(); ++panel) {
      across_.transform_to(row_groups(panel, work), output_panel(panel, y), scale,
                           work + matrix_size_, ahead);
    }
  }

  int64_t work_size(const Executor& executor) const override {
    const int64_t tasks = std::max(column_panels_.count(), row_panels_.count());
    return matrix_size_ + executor.workers(tasks) * worker_size_;
  }

  size_t bytes() const override {
    return down_.bytes() + across_.bytes() + lane_twiddles_.bytes() + table_bytes(group_twiddles_);
  }

 private:
  int64_t first_column(int64_t group) const {
    return std::min(group * down_.lanes(), across_.length() - down_.lanes());
  }

  Panel<const T> input_panel(int64_t panel, const T* x) const {
    return {x + 2 * column_panels_.begin(panel), 2 * across_.length(), column_panels_.width(panel)};
  }

  Panel<T> output_panel(int64_t panel, T* y) const {
    return {y + 2 * row_panels_.begin(panel), 2 * down_.length(), row_panels_.width(panel)};
  }

  T* row_groups(int64_t panel, T* matrix) const {
    return matrix + across_.groups(row_panels_.begin(panel)) * across_.group_size();
  }

  // A long row may be shared among threads, and each looks ahead to its own next panel.
  void transform_long(const T* x, T im_sign, T* y, PartScale<T> scale, T* matrix,
                      Executor& executor) const {
    const auto for_each_panel = [&](const Panels& panels, const auto& visit) {
      parallel_split(executor, panels.count(),
                     executor.num_threads() == 1 ? 1 : 4 * executor.num_threads(),
                     [&](int64_t begin, int64_t end, int worker) {
                       for (int64_t panel = begin; panel < end; ++panel) {
                         visit(panel, std::min(panel + 1, end - 1),
                               matrix + matrix_size_ + worker * worker_size_);
                       }
                     });
    };
    for_each_panel(column_panels_, [&](int64_t panel, int64_t next, T* own) {
      const Panel<const T> input = input_panel(next, x);
      const int64_t element_size = down_.element_size();
      Lookahead ahead{{lines_of(input.data, 2 * input.columns, down_.length(), input.stride),
                       lines_of(matrix + column_panels_.begin(next) * element_size,
                                input.columns * element_size, down_.groups(down_.length()),
                                across_.group_size())},
                      pace_for(down_.passes() + 1)};
      transform_columns(panel, x, im_sign, matrix, own, ahead);
    });
    for_each_panel(row_panels_, [&](int64_t panel, int64_t next, T* own) {
      const Panel<T> output = output_panel(next, y);
      Lookahead ahead{{lines_of(output.data, 2 * output.columns, across_.length(), output.stride)},
                      pace_for(across_.passes())};
      across_.transform_to(row_groups(panel, matrix), output_panel(panel, y), scale, own, ahead);
    });
  }

  void make_twiddles() {
    const int64_t rows = down_.length(), groups = down_.groups(across_.length());
    const Roots<T> roots(rows * across_.length());
    const bool factored = groups * down_.group_size() * sizeof(T) > kMaxFullTableBytes;
    const int64_t full_groups = factored ? 1 : groups;
    lane_twiddles_ = AlignedBuffer<T>(full_groups * down_.group_size());
    T* element = lane_twiddles_.data();
    for (int64_t group = 0; group < full_groups; ++group) {
      for (int64_t k = 0; k < rows; ++k, element += down_.element_size()) {
        for (int lane = 0; lane < down_.lanes(); ++lane) {
          const std::complex<T> root = roots(k * (first_column(group) + moves_.lane_item(lane)));
          element[lane] = root.real();
          element[down_.lanes() + lane] = root.imag();
        }
      }
    }
    if (!factored) return;
    group_twiddles_.reserve(groups * rows);
    for (int64_t group = 0; group < groups; ++group) {
      for (int64_t k = 0; k < rows; ++k) group_twiddles_.push_back(roots(k * first_column(group)));
    }
  }

  void transform_columns(int64_t panel, const T* x, T im_sign, T* matrix, T* data,
                         Lookahead& ahead) const {
    const int64_t first = column_panels_.begin(panel), width = column_panels_.width(panel);
    down_.transform_from(input_panel(panel, x), im_sign, data, data + panel_size_, ahead);
    const bool factored = !group_twiddles_.empty();
    for (int64_t group = down_.groups(first); group < down_.groups(first + width); ++group) {
      moves_.twiddle_and_transpose(
          {.source = data,
           .order = down_.order().data(),
           .rows = down_.length(),
           .lane_twiddles = lane_twiddles_.data() + (factored ? 0 : group * down_.group_size()),
           .group_twiddles =
               factored ? scalars(group_twiddles_) + 2 * group * down_.length() : nullptr,
           .target = matrix + first_column(group) * down_.element_size(),
           .pitch = across_.length()},
          ahead);
      data += down_.group_size();
    }
  }

  const MoveKernels<T>& moves_ = best_move_kernels<T>();
  LaneFft<T> down_;    // Of a column.
  LaneFft<T> across_;  // Of a row.
  Panels column_panels_;
  Panels row_panels_;
  int64_t matrix_size_;
  int64_t panel_size_;
  int64_t worker_size_;
  AlignedBuffer<T> lane_twiddles_;
  ComplexTable<T> group_twiddles_;
};

}  // namespace

template <class T>
std::unique_ptr<RowFft<T>> make_four_step_fft(const Split& split) {
  if (split.is_short) return make_short_row_fft<T>(split.columns);
  return std::make_unique<FourStepFft<T>>(split);
}

template std::unique_ptr<RowFft<float>> make_four_step_fft(const Split&);
template std::unique_ptr<RowFft<double>> make_four_step_fft(const Split&);

}  // namespace jaxplug::cpu
