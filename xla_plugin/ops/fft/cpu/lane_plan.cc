// Transforms of many lines at once, one in each SIMD lane. Adjacent lines of a strided axis are
// vectors already; contiguous rows are transposed on the way in and out.
#include <algorithm>

#include "xla_plugin/ops/fft/cpu/lane_transform.h"
#include "xla_plugin/ops/fft/cpu/line_panels.h"
#include "xla_plugin/ops/fft/cpu/plan.h"

namespace jaxplug::cpu {
namespace {

template <class T>
class LanePlan final : public FftPlan<T> {
 public:
  LanePlan(int64_t n, bool is_real) : transform_(n, is_real) {}

  void run(const FftProblem& problem, const T* x, T* y, Executor& executor) const override {
    const LinePanels panels = cut(problem, &executor);
    parallel_ranges<T>(executor, panels.count(), panels.lines_each() * fft_.length(),
                       work_size(panels), [&](int64_t begin, int64_t end, T* work) {
                         run_panels(problem, panels, begin, end, x, y, work, nullptr);
                       });
  }

  void run_alone(const FftProblem& problem, const T* x, T* y, T* work,
                 Lookahead* ahead) const override {
    const LinePanels panels = cut(problem, nullptr);
    run_panels(problem, panels, 0, panels.count(), x, y, work, ahead);
  }

  int64_t work_size(const FftProblem& problem) const override {
    return work_size(cut(problem, nullptr));
  }
  int lines_at_once() const override { return fft_.lanes(); }
  size_t bytes() const override { return transform_.bytes(); }

 private:
  LinePanels cut(const FftProblem& problem, const Executor* executor) const {
    return {problem.outer, problem.inner, fft_.lanes(), fft_.group_size() * int64_t{sizeof(T)},
            executor};
  }

  int64_t work_size(const LinePanels& panels) const {
    return fft_.work_size() + panels.max_groups() * transform_.group_size();
  }

  template <class Data>
  static Panel<Data> as_panel(const Lines<Data>& lines) {
    return {LinePanels::first_number(lines), 2 * lines.inner, lines.count};
  }

  void run_panels(const FftProblem& problem, const LinePanels& panels, int64_t begin, int64_t end,
                  const T* x, T* y, T* work, Lookahead* callers) const {
    const auto sources = [&](int64_t index) {
      return panels.lines(index, x, problem.input_length, input_parts(problem));
    };
    const auto targets = [&](int64_t index) {
      return panels.lines(index, y, problem.output_length, output_parts(problem));
    };
    const bool fused = panels.are_columns() && problem.kind == FftKind::kComplexToComplex &&
                       problem.input_length >= problem.n;
    T* data = work + fft_.work_size();
    for (int64_t index = begin; index < end; ++index) {
      Lookahead own;
      if (!callers && index + 1 < end) {
        own = panels.next(sources(index + 1), used_input_length(problem), targets(index + 1));
      }
      Lookahead& ahead = callers ? *callers : own;
      ahead.pace = is_done(ahead) ? 0 : pace_for(std::max(1, fft_.passes()));
      if (fused) {
        fft_.transform_between(as_panel(sources(index)), input_im_sign<T>(problem), data,
                               as_panel(targets(index)), output_scale<T>(problem), work, ahead);
      } else {
        transform_lines(problem, sources(index), targets(index), data, work, ahead);
      }
    }
  }

  void transform_lines(const FftProblem& problem, const Lines<const T>& source,
                       const Lines<T>& target, T* data, T* work, Lookahead& ahead) const {
    const FftKind kind = problem.kind;
    const int64_t groups = fft_.groups(source.count), pitch = transform_.pitch();
    const int64_t scalars = used_input_length(problem) * source.parts;
    for (int64_t group = 0; group < groups; ++group) {
      transform_.clear(kind, scalars, data + group * transform_.group_size());
    }
    moves_.load_lines(source, scalars, input_im_sign<T>(problem), data, pitch,
                      transform_.spread(kind));
    transform_.transform(kind, data, groups, work, ahead);
    moves_.store_lines(data, pitch, transform_.slots(kind),
                       output_scale<T>(problem, transform_.factor(kind)), target);
  }

  const MoveKernels<T>& moves_ = best_move_kernels<T>();
  LaneTransform<T> transform_;
  const LaneFft<T>& fft_ = transform_.fft();
};

}  // namespace

template <class T>
std::unique_ptr<FftPlan<T>> make_lane_plan(int64_t n, bool is_real) {
  return std::make_unique<LanePlan<T>>(n, is_real);
}

template std::unique_ptr<FftPlan<float>> make_lane_plan(int64_t, bool);
template std::unique_ptr<FftPlan<double>> make_lane_plan(int64_t, bool);

}  // namespace jaxplug::cpu
