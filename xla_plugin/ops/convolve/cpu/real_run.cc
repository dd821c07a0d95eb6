// A task takes a group of filters through a slice of their examples, one tile of rows at a time.
// Tiles are as wide as a cache line where samples are strided.
#include "xla_plugin/ops/convolve/cpu/real_run.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>
#include <utility>

#include "xla_plugin/core/error.h"
#include "xla_plugin/cpu/huge_pages.h"
#include "xla_plugin/ops/convolve/cpu/direct_kernel.h"
#include "xla_plugin/ops/convolve/cpu/row_copies.h"
#include "xla_plugin/ops/convolve/segments.h"
#include "xla_plugin/ops/fft/cpu/cost_model.h"
#include "xla_plugin/ops/fft/cpu/move_kernels.h"
#include "xla_plugin/ops/fft/cpu/run.h"
#include "xla_plugin/ops/fft/cpu/tasks.h"

namespace jaxplug::cpu {
namespace {

using namespace convolution;

// Of finding and padding a row, in the units of smooth_fft_cost.
constexpr double kRowCost = 800;
constexpr int64_t kMaxDirectBackwardTaps = 24;
constexpr int64_t kDirectHop = 1024;
// Rows go through the transforms in runs of about this many slots, which stay in the cache.
constexpr int64_t kRunSlots = 8192;
constexpr int64_t kMaxTileSlots = 1 << 22;
// The order of a gradient's sums follows from the tasks, so their number ignores the threads'.
constexpr int64_t kBackwardTasks = 64;

bool is_direct(const Assignment& assignment) {
  const int64_t most =
      assignment.problem->is_backward ? kMaxDirectBackwardTaps : kMaxDirectRealTaps;
  return assignment.filter().length <= most;
}

Segments choose_segments(const std::vector<Assignment>& candidates, int lanes) {
  std::optional<Segments> best;
  const auto cost = [](const Segments& segments) {
    return segments.transforms() * (smooth_fft_cost(segments.slots() / 2) + kRowCost);
  };
  for (const Assignment& assignment : candidates) {
    const int64_t taps = assignment.filter().length;
    if (is_direct(assignment)) {
      const int64_t length = assignment.covered().length;
      const Segments direct(assignment, ceil_div(length, ceil_div(length, kDirectHop)) + taps - 1,
                            true);
      require(direct.is_countable(), "the signals are too long");
      return direct;
    }
    const auto consider = [&](int64_t slots) {
      const Segments segments(assignment, slots);
      if (segments.is_countable() && (!best || cost(segments) < cost(*best))) best = segments;
    };
    const int64_t longest = std::min(assignment.whole, 8 * kMaxTaps);
    if (longest == assignment.whole) consider(2 * fast_length(ceil_div(longest, 2), lanes));
    const int64_t shortest = std::max<int64_t>(std::bit_ceil<uint64_t>(taps), 2 * lanes * lanes);
    for (int64_t slots = shortest; slots < longest; slots *= 2) consider(slots);
  }
  require(best.has_value(), "the signals are too long");
  return *best;
}

// Some examples of some filters. The filter changes fastest from row to row.
struct Tile {
  int64_t first_filter, filters, first_example, examples;

  int64_t rows() const { return filters * examples; }
};

class TiledConvolution {
 public:
  TiledConvolution(const Segments& segments, const Buffers& buffers, int lanes, int threads)
      : is_backward_(segments.assignment().problem->is_backward),
        is_direct_(is_direct(segments.assignment())),
        taps_(segments.assignment().filter().length),
        slots_(segments.slots()),
        bins_(slots_ + 2),
        numbers_{segments.filters(), segments.examples()} {
    for (const Role role : kAllRoles) {
      rows_[role] = segments.rows(role);
      const auto buffer = segments.assignment().roles[role].buffer;
      if (buffer != nullptr) rows_[role].data = buffers.*buffer;
    }
    const int64_t fitting = std::max<int64_t>(1, kRunSlots / slots_);
    run_ = fitting > lanes ? fitting / lanes * lanes : fitting;
    // Rows a power of two apart would share a few sets of the cache.
    pitch_ = run_ == 1 || is_direct_ ? AlignedBuffer<float>::padded(slots_) + 16 : slots_;
    choose_tiles(segments, is_backward_ ? kBackwardTasks : 4 * threads);
    if (!is_direct_) plan_ = plan_fft<float>(transform(std::min(run_, tile_rows()), false));
  }

  void run(Executor& executor) {
    if (is_backward_ && slices_ > 1) terms_ = AlignedBuffer<float>(slices_ * filters() * taps_);
    const int64_t points = tile_filters_ * slice_length_ * slots_;
    parallel_ranges<float>(executor, groups() * slices_, points, Work(*this, nullptr).size,
                           [&](int64_t begin, int64_t end, float* memory) {
                             const Work work(*this, memory);
                             for (int64_t task = begin; task < end; ++task) run_task(task, work);
                           });
    if (is_backward_ && slices_ > 1) add_slices(executor);
  }

 private:
  // One thread's buffers.
  struct Work {
    Work(const TiledConvolution& plan, float* memory) {
      const auto take = [&](int64_t floats) {
        const int64_t offset = std::exchange(size, size + AlignedBuffer<float>::padded(floats));
        return memory == nullptr ? nullptr : memory + offset;
      };
      const int64_t tile = plan.tile_rows() * plan.pitch_;
      const int64_t spectra = plan.tile_filters_ * std::max(plan.bins_, plan.pitch_);
      input = take(tile);
      other = take(plan.is_backward_ || plan.is_direct_ ? tile : 0);
      filters = take(spectra);
      input_bins = take(plan.run_ * plan.bins_);
      primal_bins = take(plan.is_backward_ ? plan.run_ * plan.bins_ : 0);
      fft = take(plan.is_direct_ ? 0 : std::max(plan.fft_work(false), plan.fft_work(true)));
      sums = reinterpret_cast<double*>(take(plan.is_backward_ ? 2 * spectra : 0));
    }

    int64_t size = 0;
    float *input, *other, *filters, *input_bins, *primal_bins, *fft;
    double* sums;
  };

  int64_t filters() const { return numbers_.filters.count; }
  int64_t examples() const { return numbers_.examples.count; }
  int64_t groups() const { return ceil_div(filters(), tile_filters_); }
  int64_t tile_rows() const { return tile_filters_ * tile_examples_; }

  void choose_tiles(const Segments& segments, int64_t tasks) {
    const int64_t wide = std::min<int64_t>({segments.adjacent_rows(), 16, kMaxTileSlots / slots_});
    const int64_t rows = std::max(run_, wide);
    const bool shares_filter = wide > 1 ? segments.examples_first() : examples() >= rows;
    tile_filters_ = shares_filter ? 1 : std::min(rows, filters());
    tile_examples_ = std::min(rows / tile_filters_, examples());
    const int64_t steps = ceil_div(examples(), tile_examples_);
    const int64_t least_steps = ceil_div(kTaskPoints, tile_rows() * slots_);
    slice_length_ =
        std::max(least_steps, ceil_div(steps, ceil_div(tasks, groups()))) * tile_examples_;
    slices_ = ceil_div(examples(), slice_length_);
  }

  FftProblem transform(int64_t rows, bool inverse) const {
    return {.kind = inverse ? FftKind::kComplexToReal : FftKind::kRealToComplex,
            .precision = DType::kF32,
            .inverse = inverse,
            .scale = inverse ? 1.0 / slots_ : 1.0,
            .outer = rows,
            .inner = 1,
            .n = slots_,
            .input_length = inverse ? bins_ / 2 : slots_,
            .output_length = inverse ? slots_ : bins_ / 2};
  }

  int64_t fft_work(bool inverse) const {
    return plan_->work_size(transform(std::min(run_, tile_rows()), inverse));
  }

  void run_fft(int64_t rows, bool inverse, const float* source, float* target,
               const Work& work) const {
    plan_->run_alone(transform(rows, inverse), source, target, work.fft, nullptr);
  }

  template <class Body>
  void for_each_run(int64_t rows, Body body) const {
    for (int64_t first = 0; first < rows; first += run_) body(first, std::min(run_, rows - first));
  }

  // Neighbours in memory with the same slots go together.
  void copy(Role role, const Tile& tile, float* dense, int64_t pitch) const {
    const Rows& rows = rows_[role];
    const bool is_read = role != kOutput && role != kSum;
    const uint32_t filters = tile.filters;
    const auto find = [&](uint32_t r) {
      return locate(numbers_, rows, tile.first_filter + r % filters,
                    tile.first_example + r / filters, true);
    };
    for (int64_t first = 0, count; first < tile.rows(); first += count) {
      const Row row = find(first);
      for (count = 1; first + count < tile.rows() && std::abs(rows.stride) > 1; ++count) {
        if (find(first + count) != Row{row.offset + count, row.begin, row.end}) break;
      }
      const int64_t end = std::max(row.begin, row.end);
      for (int64_t r = first; is_read && r < first + count; ++r) {
        std::fill_n(dense + r * pitch, row.begin, 0.0f);
        std::fill(dense + r * pitch + end, dense + r * pitch + slots_, 0.0f);
      }
      if (end == row.begin) continue;
      const int64_t offset = (row.offset + row.begin * rows.stride) * size_of(rows.dtype);
      copy_rows_({static_cast<char*>(rows.data) + offset, rows.dtype, rows.stride,
                  dense + first * pitch + row.begin, pitch, count, end - row.begin},
                 is_read);
    }
  }

  void run_task(int64_t task, const Work& work) const {
    const int64_t slice = task / groups(), first_filter = task % groups() * tile_filters_;
    const Tile group{first_filter, std::min(tile_filters_, filters() - first_filter), 0, 1};
    if (rows_[kFilter].data) prepare_filters(group, work);
    if (is_backward_) std::fill_n(work.sums, group.filters * bins_, 0.0);
    const int64_t end = std::min(examples(), (slice + 1) * slice_length_);
    for (int64_t first = slice * slice_length_; first < end; first += tile_examples_) {
      const Tile tile{first_filter, group.filters, first, std::min(tile_examples_, end - first)};
      copy(kInput, tile, work.input, pitch_);
      if (is_backward_) copy(kPrimal, tile, work.other, pitch_);
      is_direct_ ? filter_directly(tile, work) : multiply_spectra(tile, work);
      if (rows_[kOutput].data) copy(kOutput, tile, is_direct_ ? work.other : work.input, pitch_);
    }
    if (is_backward_) store_sums(group, slice, work);
  }

  void prepare_filters(const Tile& group, const Work& work) const {
    copy(kFilter, group, is_direct_ ? work.filters : work.input, pitch_);
    // The signal's gradient is a convolution with the taps in reverse.
    for (int64_t f = 0; is_direct_ && is_backward_ && f < group.filters; ++f) {
      std::ranges::reverse(std::span(work.filters + f * pitch_, taps_));
    }
    if (is_direct_) return;
    for_each_run(group.filters, [&](int64_t first, int64_t count) {
      run_fft(count, false, work.input + first * pitch_, work.filters + first * bins_, work);
    });
  }

  // The output takes the primal's place.
  void filter_directly(const Tile& tile, const Work& work) const {
    const int64_t hop = slots_ - taps_ + 1;
    for (int64_t r = 0, filter = 0; r < tile.rows(); ++r, ++filter) {
      if (filter == tile.filters) filter = 0;
      const float* input = work.input + r * pitch_;
      float* other = work.other + r * pitch_;
      if (is_backward_) add_correlation_(input, other, hop, taps_, work.sums + filter * bins_);
      if (rows_[kOutput].data == nullptr) continue;
      apply_taps_(input, work.filters + filter * pitch_, taps_, 1, other + rows_[kOutput].begin,
                  hop);
    }
  }

  // The output takes the input's place. Going backward the other factor is conjugated.
  void multiply_spectra(const Tile& tile, const Work& work) const {
    const float sign = is_backward_ ? -1 : 1;
    for_each_run(tile.rows(), [&](int64_t first, int64_t count) {
      run_fft(count, false, work.input + first * pitch_, work.input_bins, work);
      if (is_backward_) run_fft(count, false, work.other + first * pitch_, work.primal_bins, work);
      for (int64_t r = 0; r < count; ++r) {
        const int64_t filter = (first + r) % tile.filters * bins_;
        float* input = work.input_bins + r * bins_;
        if (is_backward_) {
          float* term = work.primal_bins + r * bins_;
          moves_.multiply(term, sign, input, term, {1, 1}, bins_ / 2);
          for (int64_t i = 0; i < bins_; ++i) work.sums[filter + i] += term[i];
        }
        if (rows_[kOutput].data) {
          moves_.multiply(work.filters + filter, sign, input, input, {1, 1}, bins_ / 2);
        }
      }
      if (rows_[kOutput].data == nullptr) return;
      run_fft(count, true, work.input_bins, work.input + first * pitch_, work);
    });
  }

  void store_sums(const Tile& group, int64_t slice, const Work& work) const {
    for_each_run(group.filters, [&](int64_t first, int64_t count) {
      for (int64_t f = first; is_direct_ && f < first + count; ++f) {
        std::copy_n(work.sums + f * bins_, taps_, work.input + f * pitch_);
      }
      if (is_direct_) return;
      std::copy_n(work.sums + first * bins_, count * bins_, work.input_bins);
      run_fft(count, true, work.input_bins, work.input + first * pitch_, work);
    });
    if (slices_ == 1) return copy(kSum, group, work.input, pitch_);
    for (int64_t f = 0; f < group.filters; ++f) {
      std::copy_n(work.input + f * pitch_, taps_, terms(slice, group.first_filter + f));
    }
  }

  float* terms(int64_t slice, int64_t filter) const {
    return terms_.data() + (slice * filters() + filter) * taps_;
  }

  void add_slices(Executor& executor) const {
    const auto add = [&](int64_t begin, int64_t end, float*) {
      const int64_t first = begin * tile_filters_, last = std::min(filters(), end * tile_filters_);
      float* totals = terms(0, first);
      for (int64_t slice = 1; slice < slices_; ++slice) {
        const float* term = terms(slice, first);
        for (int64_t i = 0; i < (last - first) * taps_; ++i) totals[i] += term[i];
      }
      copy(kSum, {first, last - first, 0, 1}, totals, taps_);
    };
    parallel_ranges<float>(executor, groups(), slices_ * tile_filters_ * taps_, 0, add);
  }

  const MoveKernels<float>& moves_ = best_move_kernels<float>();
  decltype(&baseline::copy_rows) copy_rows_ = JAXPLUG_SIMD_SELECT(copy_rows);
  decltype(&baseline::apply_taps<float>) apply_taps_ = JAXPLUG_SIMD_SELECT(apply_taps<float>);
  decltype(&baseline::add_correlation) add_correlation_ = JAXPLUG_SIMD_SELECT(add_correlation);
  bool is_backward_, is_direct_;
  int64_t taps_, slots_;
  int64_t bins_;  // In floats.
  struct {
    Numbering filters, examples;
  } numbers_;
  Rows rows_[kRoles];
  int64_t run_, pitch_;
  int64_t tile_filters_, tile_examples_, slice_length_, slices_;
  std::shared_ptr<const FftPlan<float>> plan_;
  AlignedBuffer<float> terms_;  // Each slice's part of the filters' gradients.
};

}  // namespace
}  // namespace jaxplug::cpu

namespace jaxplug::convolution {

void run(const RealProblem& problem, const Buffers& buffers, cpu::Executor& executor) {
  if (problem.rows() == 0 || problem.y.length == 0) return;
  const Signals& output = problem.is_backward ? problem.x_grad : problem.y;
  void* data = problem.is_backward ? buffers.x_grad : buffers.y;
  const int64_t bytes = problem.rows() * output.length * size_of(output.dtype);
  cpu::advise_huge_pages(data, bytes);
  const std::vector<Assignment> candidates = assignments(problem);
  if (candidates[0].is_zero()) return void(std::memset(data, 0, bytes));
  const int lanes = cpu::best_pass_kernels<float>().lanes;
  cpu::TiledConvolution(cpu::choose_segments(candidates, lanes), buffers, lanes,
                        executor.num_threads())
      .run(executor);
}

}  // namespace jaxplug::convolution
