#include "xla_plugin/ops/dct/cpu/run.h"

#include <algorithm>
#include <vector>

#include "xla_plugin/cpu/huge_pages.h"
#include "xla_plugin/ops/dct/cpu/plan.h"
#include "xla_plugin/ops/fft/cpu/slabs.h"

namespace jaxplug::cpu {
namespace {

template <class T>
void run(const DctProblem& passes, const T* x, T* y, Executor& executor) {
  if (passes[0].outer == 0 || passes[0].inner == 0) return;
  const int64_t size = passes[0].outer * passes[0].n * passes[0].inner;
  advise_huge_pages(y, size * sizeof(T));
  std::vector<std::shared_ptr<const DctPlan<T>>> plans;
  for (const DctPass& pass : passes) plans.push_back(plan_dct<T>(pass));

  const Slabs<T> slabs(passes, size, size, executor);
  if (slabs.passes() > 0) {
    int64_t work_size = 0;
    for (size_t i = 0; i < slabs.passes(); ++i) {
      work_size = std::max(work_size, plans[i]->work_size(slabs.part(passes[i])));
    }
    slabs.for_each(x, y, work_size, executor,
                   [&](int64_t count, const T* source, T* result, T* work, const auto& ahead_for) {
                     for (size_t i = 0; i < slabs.passes(); ++i) {
                       plans[i]->run_alone(slabs.part(passes[i], count), i == 0 ? source : result,
                                           result, work, ahead_for(i));
                     }
                   });
  }
  for (size_t i = slabs.passes(); i < passes.size(); ++i) {
    plans[i]->run(passes[i], i == 0 ? x : y, y, executor);
  }
}

}  // namespace

void dct(const DctProblem& problem, const void* x, void* y, Executor& executor) {
  problem[0].precision == DType::kF32
      ? run(problem, static_cast<const float*>(x), static_cast<float*>(y), executor)
      : run(problem, static_cast<const double*>(x), static_cast<double*>(y), executor);
}

}  // namespace jaxplug::cpu
