#include "xla_plugin/ops/dct/cpu/plan.h"

#include <algorithm>
#include <compare>
#include <numeric>
#include <vector>

#include "xla_plugin/ops/dct/cpu/reorder.h"
#include "xla_plugin/ops/fft/cpu/cost_model.h"
#include "xla_plugin/ops/fft/cpu/lane_transform.h"
#include "xla_plugin/ops/fft/cpu/line_panels.h"
#include "xla_plugin/ops/fft/cpu/plan_cache.h"
#include "xla_plugin/ops/fft/cpu/run.h"

namespace jaxplug::cpu {
namespace {

// For each precision.
constexpr size_t kMaxCachedPlans = 64;
constexpr size_t kMaxCachedBytes = size_t{64} << 20;

// Of the FFT in lanes, in complex numbers. Past the first, a group outgrows the L2 cache, which
// only columns are worth: one at a time, they use a small part of each cache line.
constexpr int64_t kMaxTransposedLength = 1 << 12;
constexpr int64_t kMaxColumnLength = 1 << 17;

// The FFT of one line that reorder.h lists.
FftProblem inner_fft(const DctPass& pass) {
  const int64_t n = pass.type == 1                      ? pass.period()
                    : pass.type == 4 && pass.n % 2 == 0 ? pass.n / 2
                                                        : pass.n;
  const FftKind kind = pass.type == 4   ? FftKind::kComplexToComplex
                       : pass.type == 3 ? FftKind::kComplexToReal
                                        : FftKind::kRealToComplex;
  return {.kind = kind,
          .precision = pass.precision,
          .inverse = false,
          .scale = pass.type % 2 == 0 ? 2 * pass.scale : pass.scale,
          .outer = 1,
          .inner = 1,
          .n = n,
          .input_length = kind == FftKind::kComplexToReal ? n / 2 + 1 : n,
          .output_length = kind == FftKind::kRealToComplex ? n / 2 + 1 : n};
}

bool is_real(const FftProblem& fft) { return fft.kind != FftKind::kComplexToComplex; }

template <class T>
class Twiddles {
 public:
  explicit Twiddles(const DctPass& pass) {
    const int64_t n = pass.n;
    if (pass.type == 1) return;
    const Roots<T> roots(16 * n);
    const auto add = [&](int64_t count, int64_t step, int64_t first) {
      for (int64_t k = 0; k < count; ++k) table_.push_back(roots(first + k * step));
    };
    table_.reserve(pass.type == 4 && n % 2 ? 2 * n : n / 2 + 1);
    if (pass.type != 4) {
      add(n / 2 + 1, 4, 0);
    } else if (n % 2 == 0) {
      add(n / 2, 8, 1);
    } else {
      add(n, 8, 0);
      add(n, 4, 2);
    }
  }

  Reordering<T> reordering(const DctPass& pass) const {
    return {pass.type, pass.sine, pass.n, static_cast<T>(pass.end_weight), scalars(table_)};
  }

  size_t bytes() const { return table_bytes(table_); }

 private:
  ComplexTable<T> table_;
};

// Puts a different line in each SIMD lane, where reordering moves whole vectors.
template <class T>
class LaneDct final : public DctPlan<T> {
 public:
  LaneDct(const DctPass& pass, const FftProblem& fft)
      : twiddles_(pass), transform_(fft.n, is_real(fft)), pitch_(pass.n / 2 + 1), slots_(pass.n) {
    std::iota(slots_.begin(), slots_.end(), 0);
  }

  void run(const DctPass& pass, const T* x, T* y, Executor& executor) const override {
    const LinePanels panels = cut(pass, &executor);
    parallel_ranges<T>(executor, panels.count(), panels.lines_each() * fft_.length(),
                       work_size(panels), [&](int64_t begin, int64_t end, T* work) {
                         run_panels(pass, panels, begin, end, x, y, work, nullptr);
                       });
  }

  void run_alone(const DctPass& pass, const T* x, T* y, T* work, Lookahead* ahead) const override {
    const LinePanels panels = cut(pass, nullptr);
    run_panels(pass, panels, 0, panels.count(), x, y, work, ahead);
  }

  int64_t work_size(const DctPass& pass) const override { return work_size(cut(pass, nullptr)); }

  size_t bytes() const override {
    return twiddles_.bytes() + transform_.bytes() + table_bytes(slots_);
  }

 private:
  int64_t group_size() const { return pitch_ * fft_.element_size(); }

  LinePanels cut(const DctPass& pass, const Executor* executor) const {
    return {pass.outer, pass.inner, fft_.lanes(), group_size() * int64_t{sizeof(T)}, executor};
  }

  int64_t work_size(const LinePanels& panels) const {
    return fft_.work_size() + transform_.group_size() + panels.max_groups() * group_size();
  }

  void run_panels(const DctPass& pass, const LinePanels& panels, int64_t begin, int64_t end,
                  const T* x, T* y, T* work, Lookahead* callers) const {
    const FftProblem fft = inner_fft(pass);
    const Reordering<T> how = twiddles_.reordering(pass);
    const int64_t used = std::min(pass.input_length, pass.n);
    T* spectrum = work + fft_.work_size();
    T* data = spectrum + transform_.group_size();
    for (int64_t index = begin; index < end; ++index) {
      Lookahead own;
      if (!callers && index + 1 < end) {
        own = panels.next(panels.lines(index + 1, x, pass.input_length, 1), used,
                          panels.lines(index + 1, y, pass.n, 1));
      }
      Lookahead& ahead = callers ? *callers : own;
      ahead.pace = is_done(ahead) ? 0 : pace_for(std::max(1, fft_.passes()));

      const Lines<const T> source = panels.lines(index, x, pass.input_length, 1);
      moves_.load_lines(source, used, 1, data, pitch_, 1);
      for (int64_t group = 0; group < fft_.groups(source.count); ++group) {
        T* lines = data + group * group_size();
        std::fill(lines + used * fft_.lanes(), lines + pass.n * fft_.lanes(), T{0});
        transform_.clear(fft.kind, fft.input_length * input_parts(fft), spectrum);
        steps_.before(how, lines, spectrum, transform_.spread(fft.kind));
        transform_.transform(fft.kind, spectrum, 1, work, ahead);
        steps_.after(how, spectrum, transform_.slots(fft.kind), lines);
      }
      moves_.store_lines(data, pitch_, slots_.data(),
                         output_scale<T>(fft, transform_.factor(fft.kind)),
                         panels.lines(index, y, pass.n, 1));
    }
  }

  const MoveKernels<T>& moves_ = best_move_kernels<T>();
  const ReorderSteps<T>& steps_ = JAXPLUG_SIMD_SELECT(reorder_kernels<T>()).lanes;
  Twiddles<T> twiddles_;
  LaneTransform<T> transform_;
  const LaneFft<T>& fft_ = transform_.fft();
  int64_t pitch_;               // The elements in a group of lines, each two of their numbers.
  std::vector<int32_t> slots_;  // The identity.
};

// Takes one line at a time, for lines that are few or long.
template <class T>
class LineDct final : public DctPlan<T> {
 public:
  LineDct(const DctPass& pass, const FftProblem& fft)
      : twiddles_(pass),
        plan_(plan_fft<T>(fft)),
        stage_size_(AlignedBuffer<T>::padded(std::max(fft.input_length * input_parts(fft),
                                                      fft.output_length * output_parts(fft)))) {}

  void run(const DctPass& pass, const T* x, T* y, Executor& executor) const override {
    const int64_t lines = pass.outer * pass.inner;
    if (prefers_inner_threads(executor, lines, pass.n / 2)) {
      const AlignedBuffer<T> stages(2 * stage_size_);
      return run_lines(pass, 0, lines, x, y, stages.data(), &executor);
    }
    parallel_ranges<T>(executor, lines, pass.n, work_size(pass),
                       [&](int64_t begin, int64_t end, T* work) {
                         run_lines(pass, begin, end, x, y, work, nullptr);
                       });
  }

  void run_alone(const DctPass& pass, const T* x, T* y, T* work, Lookahead*) const override {
    run_lines(pass, 0, pass.outer * pass.inner, x, y, work, nullptr);
  }

  int64_t work_size(const DctPass& pass) const override {
    return 2 * stage_size_ + plan_->work_size(inner_fft(pass));
  }

  size_t bytes() const override { return twiddles_.bytes() + plan_->bytes(); }

 private:
  // `threads`, if there are any, share the FFT of each line.
  void run_lines(const DctPass& pass, int64_t begin, int64_t end, const T* x, T* y, T* work,
                 Executor* threads) const {
    const FftProblem fft = inner_fft(pass);
    const Reordering<T> how = twiddles_.reordering(pass);
    const int64_t n = pass.n, inner = pass.inner, used = std::min(pass.input_length, n);
    T *input = work, *output = work + stage_size_;
    for (int64_t line = begin; line < end; ++line) {
      const int64_t column = line % inner;
      const T* source = x + (line - column) * pass.input_length + column;
      T* target = y + (line - column) * n + column;
      if (inner > 1 || used < n) {
        for (int64_t j = 0; j < used; ++j) output[j] = source[j * inner];
        std::fill(output + used, output + n, T{0});
        source = output;
      }
      steps_.before(how, source, input, 1);
      threads ? plan_->run(fft, input, output, *threads)
              : plan_->run_alone(fft, input, output, output + stage_size_, nullptr);
      steps_.after(how, output, nullptr, inner > 1 ? input : target);
      for (int64_t k = 0; inner > 1 && k < n; ++k) target[k * inner] = input[k];
    }
  }

  const ReorderSteps<T>& steps_ = JAXPLUG_SIMD_SELECT(reorder_kernels<T>()).line;
  Twiddles<T> twiddles_;
  std::shared_ptr<const FftPlan<T>> plan_;
  int64_t stage_size_;
};

// All that the choice of a plan depends on.
struct PlanKey {
  int type;
  int64_t n, period;
  bool fills_lanes, are_columns;

  auto operator<=>(const PlanKey&) const = default;
};

bool prefers_lanes(const PlanKey& key, const FftProblem& fft) {
  const int64_t length = complex_length(fft.n, is_real(fft));
  if (!key.fills_lanes || length > (key.are_columns ? kMaxColumnLength : kMaxTransposedLength)) {
    return false;
  }
  return length == 1 || prime_factors(length).back() <= kMaxLanePrime;
}

}  // namespace

template <class T>
std::shared_ptr<const DctPlan<T>> plan_dct(const DctPass& pass) {
  // Never destroyed: XLA's threads may still be running when the process exits.
  static auto& cache = *new PlanCache<PlanKey, DctPlan<T>>(kMaxCachedPlans, kMaxCachedBytes);
  const int lanes = best_pass_kernels<T>().lanes;
  const PlanKey key{.type = pass.type,
                    .n = pass.n,
                    .period = pass.period(),
                    .fills_lanes = 2 * pass.outer * pass.inner > lanes,
                    .are_columns = pass.inner >= lanes};
  return cache.get(key, [&]() -> std::unique_ptr<DctPlan<T>> {
    const FftProblem fft = inner_fft(pass);
    if (prefers_lanes(key, fft)) return std::make_unique<LaneDct<T>>(pass, fft);
    return std::make_unique<LineDct<T>>(pass, fft);
  });
}

template std::shared_ptr<const DctPlan<float>> plan_dct(const DctPass&);
template std::shared_ptr<const DctPlan<double>> plan_dct(const DctPass&);

}  // namespace jaxplug::cpu
