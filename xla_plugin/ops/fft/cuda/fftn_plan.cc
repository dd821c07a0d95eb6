#include "xla_plugin/ops/fft/cuda/fftn_plan.h"

#include <algorithm>

#include "xla_plugin/core/error.h"
#include "xla_plugin/ops/fft/cuda/plan.h"
#include "xla_plugin/ops/fft/cuda/plane_tiling.h"
#include "xla_plugin/ops/fft/cuda/planes.h"

namespace jaxplug::gpu_fft {
namespace {

// Estimates err more for whole planes than for rows or columns.
constexpr double kMargin = 1.1;

// Some planes, and how to transform them, if the plane kernel can.
struct PlannedPass {
  PlannedPass(const Runner& runner, std::optional<Planes> given) {
    if (given) planes = *given, plan = plan_planes(runner, planes);
  }

  explicit operator bool() const { return plan != nullptr; }

  Planes planes{};
  std::shared_ptr<const PlanePlan> plan;
};

// The last two axes are the rows and columns of planes, unless others follow them. They are the
// first two steps, or the last two towards a real result.
class FftnPlan {
 public:
  FftnPlan(Runner& runner, const FftnProblem& problem, void* y, Scratch scratch)
      : runner_(runner),
        problem_(problem),
        steps_(problem.steps()),
        to_real_(problem.kind == FftKind::kComplexToReal),
        rows_(to_real_ ? steps_.back() : steps_[0]),
        columns_(to_real_ ? steps_.end()[-2] : steps_[1]),
        y_(y),
        scratch_(scratch) {
    if (!to_real_) return;
    const int64_t bytes = rows_.outer * rows_.input_length * rows_.inner * element_bytes();
    require(scratch.bytes >= bytes, "scratch has ", scratch.bytes,
            " bytes, but a real result needs ", bytes, " for a copy of x");
  }

  void run(const void* x) {
    const bool has_planes = problem_.inner == 1 && columns_.inner > 1 &&
                            are_aligned(x, y_, problem_.precision) &&
                            are_aligned(scratch_.data, y_, problem_.precision);
    const PlannedPass whole(runner_, has_planes ? whole_planes() : std::nullopt);
    const double time = whole ? whole.plan->time : INFINITY;
    if (prefers_cufft(time) && runner_.try_cufft(problem_, x, y_, scratch_)) return;

    const size_t first_of_planes = to_real_ ? steps_.size() - 2 : 0;
    for (size_t s = 0; s < steps_.size(); x = sink_of(s++)) {
      const bool at_planes = has_planes && s == first_of_planes;
      if (at_planes && whole && kMargin * time < time_of_two_passes()) {
        launch(whole, x, sink_of(++s), rows_.scale * columns_.scale);
      } else if (at_planes && try_aligned_spectrum(x)) {
        ++s;
      } else if (at_planes && try_paired_rows(x)) {
        continue;
      } else if (!try_rows_in_cufft(runner_, steps_[s], x, sink_of(s), {})) {
        run_fft(runner_, steps_[s], x, sink_of(s), {});
      }
    }
  }

 private:
  int64_t element_bytes() const { return complex_bytes(problem_.precision); }

  void* sink_of(size_t step) const {
    return to_real_ && step + 1 < steps_.size() ? scratch_.data : y_;
  }

  void launch(const PlannedPass& pass, const void* x, void* y, double scale) const {
    transform_planes(runner_, pass.planes, pass.plan->layout, x, y, problem_.inverse, scale);
  }

  std::optional<Planes> whole_planes() const {
    std::optional<Planes> planes = as_planes(rows_);
    if (!planes || columns_.n == 1) return std::nullopt;
    planes->down = true, planes->count = columns_.outer, planes->rows = columns_.n;
    return planes;
  }

  double time_of_two_passes() const {
    const PlannedPass across(runner_, as_planes(rows_)), down(runner_, as_planes(columns_));
    return across && down ? across.plan->time + down.plan->time : INFINITY;
  }

  // Whether the transform leaves nothing to fuse, and planes taken whole in this time would gain
  // too little. cuFFT's kernels start sooner than ours, and keep up with memory on most short
  // columns.
  bool prefers_cufft(double time_of_whole_planes) const {
    constexpr int64_t kMaxLength = 1024;
    const std::vector<int64_t>& lengths = problem_.lengths;
    if (to_real_ || problem_.scale != 1 || problem_.inner != 1 || lengths.size() > 3) return false;
    const bool from_real = problem_.kind == FftKind::kRealToComplex;
    // It too pairs real rows of odd length, but with no regard for planes.
    const bool mixes =
        rows_.n % 2 != 0 && problem_.outer > 1 && rows_.outer / problem_.outer % 2 != 0;
    if (from_real && (problem_.inverse || mixes)) return false;
    const auto suits = [](int64_t n) {
      return n > 1 && n <= kMaxLength && has_cufft_butterflies(n);
    };
    if (!std::ranges::all_of(lengths, suits)) return false;

    // Its two passes, in microseconds on the GPU of our estimates.
    const double megabytes = 1e-6 * rows_.outer * rows_.output_length * element_bytes();
    const bool is_cached = megabytes < 24;
    const double time = 2 * (1.6 + megabytes * (is_cached ? 0.48 : megabytes < 48 ? 0.6 : 0.72));
    if (kMargin * time_of_whole_planes < time) return false;
    // Ours are faster on the long strides of a third axis, and on the misaligned rows of bins.
    return is_cached || (from_real ? rows_.n % 2 != 0 : lengths.size() == 2);
  }

  // Columns are slow to write where rows begin inside a sector, as most rows of bins do. With
  // enough scratch, the rows between the two passes to real planes are padded.
  bool try_aligned_spectrum(const void* x) const {
    std::optional<Planes> down = as_planes(columns_), across = as_planes(rows_);
    if (!to_real_ || x == scratch_.data || !down || !across) return false;
    const int64_t per_line = 128 / element_bytes();
    const int64_t pitch = ceil_div(rows_.input_length, per_line) * per_line;
    if (rows_.outer * pitch * element_bytes() > scratch_.bytes) return false;
    down->sink_pitch = across->source_pitch = pitch;
    const PlannedPass first(runner_, down), second(runner_, across);
    if (!first || !second) return false;
    launch(first, x, scratch_.data, columns_.scale);
    launch(second, scratch_.data, y_, rows_.scale);
    return true;
  }

  bool try_paired_rows(const void* x) const {
    const bool from_real = problem_.kind == FftKind::kRealToComplex;
    if (!from_real || rows_.n % 2 == 0 || columns_.n == 1) return false;
    const PlannedPass pairs(runner_, Planes{.kind = problem_.kind,
                                            .precision = problem_.precision,
                                            .across = true,
                                            .count = columns_.outer * ceil_div(columns_.n, 2),
                                            .rows = 1,
                                            .columns = rows_.n,
                                            .source_pitch = 2 * rows_.n,
                                            .sink_pitch = 2 * rows_.output_length,
                                            .paired_rows = columns_.n});
    if (pairs) launch(pairs, x, y_, rows_.scale);
    return static_cast<bool>(pairs);
  }

  Runner& runner_;
  const FftnProblem& problem_;
  const std::vector<FftProblem> steps_;
  const bool to_real_;
  const FftProblem &rows_, &columns_;
  void* y_;
  Scratch scratch_;
};

}  // namespace

void run_fftn(Runner& runner, const FftnProblem& problem, const void* x, void* y, Scratch scratch) {
  if (problem.outer > 0 && problem.inner > 0) FftnPlan(runner, problem, y, scratch).run(x);
}

}  // namespace jaxplug::gpu_fft
