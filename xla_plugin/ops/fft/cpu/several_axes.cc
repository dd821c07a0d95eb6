#include "xla_plugin/ops/fft/cpu/several_axes.h"

#include <algorithm>
#include <span>

#include "xla_plugin/cpu/huge_pages.h"
#include "xla_plugin/ops/fft/cpu/run.h"
#include "xla_plugin/ops/fft/cpu/slabs.h"

namespace jaxplug::cpu {
namespace {

int64_t input_size(const FftProblem& step) {
  return step.outer * step.input_length * step.inner * input_parts(step);
}

int64_t output_size(const FftProblem& step) {
  return step.outer * step.output_length * step.inner * output_parts(step);
}

// A real result is smaller than the spectrum, so the steps before its last work in a buffer.
template <class T>
void run_on_slabs(const Slabs<T>& slabs, std::span<const FftProblem> steps, const T* x, T* y,
                  Executor& executor) {
  const bool to_real = steps.back().kind == FftKind::kComplexToReal;
  const int64_t buffer_size = to_real ? AlignedBuffer<T>::padded(slabs.max_input_size()) : 0;
  std::vector<std::shared_ptr<const FftPlan<T>>> plans;
  int64_t work_size = 0;
  for (const FftProblem& step : steps) {
    plans.push_back(plan_fft<T>(step));
    work_size = std::max(work_size, plans.back()->work_size(slabs.part(step)));
  }
  slabs.for_each(x, y, buffer_size + work_size, executor,
                 [&](int64_t count, const T* source, T* result, T* buffer, const auto& ahead_for) {
                   for (size_t i = 0; i < steps.size(); ++i) {
                     T* target = to_real && i + 1 < steps.size() ? buffer : result;
                     plans[i]->run_alone(slabs.part(steps[i], count), source, target,
                                         buffer + buffer_size, ahead_for(i));
                     source = target;
                   }
                 });
}

template <class T>
void run(std::vector<FftProblem> steps, const T* x, T* y, Executor& executor) {
  const bool to_real = steps.back().kind == FftKind::kComplexToReal;
  const int64_t x_size = input_size(steps.front()), y_size = output_size(steps.back());
  if (y_size == 0) return;
  advise_huge_pages(y, y_size * sizeof(T));
  const Slabs<T> slabs(to_real ? std::vector(steps.rbegin(), steps.rend()) : steps, x_size, y_size,
                       executor);
  const std::span<const FftProblem> all = steps;
  const auto run_whole = [&](std::span<const FftProblem> some, T* target) {
    for (const FftProblem& step : some) {
      plan_fft<T>(step)->run(step, x, target, executor);
      x = target;
    }
  };
  if (!to_real) {
    if (slabs.passes() > 0) {
      run_on_slabs(slabs, all.first(slabs.passes()), x, y, executor);
      x = y;
    }
    return run_whole(all.subspan(slabs.passes()), y);
  }
  const size_t before = steps.size() - std::max<size_t>(slabs.passes(), 1);
  const AlignedBuffer<T> spectrum(before > 0 ? x_size : 0);
  run_whole(all.first(before), spectrum.data());
  if (slabs.passes() == 0) return run_whole(all.last(1), y);
  run_on_slabs(slabs, all.subspan(before), x, y, executor);
}

}  // namespace

void fftn(const FftnProblem& problem, const void* x, void* y, Executor& executor) {
  problem.precision == DType::kF32
      ? run(problem.steps(), static_cast<const float*>(x), static_cast<float*>(y), executor)
      : run(problem.steps(), static_cast<const double*>(x), static_cast<double*>(y), executor);
}

}  // namespace jaxplug::cpu
