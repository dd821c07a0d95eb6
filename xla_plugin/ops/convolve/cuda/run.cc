#include "xla_plugin/ops/convolve/cuda/run.h"

#include "xla_plugin/ops/convolve/cuda/plan.h"
#include "xla_plugin/ops/convolve/cuda/real_plan.h"
#include "xla_plugin/ops/convolve/cuda/real_run.h"
#include "xla_plugin/ops/fft/cuda/device_runner.h"

namespace jaxplug::gpu_fft {
namespace {

// Long real rows in single precision have leaner passes of their own.
std::optional<convolution::RealPlan> real_plan(DeviceRunner& runner, const ConvolveProblem& problem,
                                               int64_t scratch_bytes) {
  const bool suits = problem.precision == DType::kF32 && !problem.is_complex &&
                     problem.batch.size() <= convolution::kMaxBatchAxes &&
                     problem.rows() <= convolution::kMaxRows &&
                     takes_several_passes(runner, problem, scratch_bytes);
  if (!suits) return std::nullopt;
  return plan_real(convolution::as_real_problem(problem), runner.stream.context().device(),
                   scratch_bytes, false);
}

}  // namespace

void convolve(const cuda::Stream& stream, cuda::Stage stage, const ConvolveProblem& problem,
              const void* x, const void* k, void* y, Scratch scratch) {
  run_stage(stream, stage, std::pair(problem, scratch.bytes), [&](DeviceRunner& runner) {
    const auto plan = real_plan(runner, problem, scratch.bytes);
    if (!plan) return run_convolve(runner, problem, x, k, y, scratch);
    run_plan(runner, *plan, {const_cast<void*>(x), const_cast<void*>(k), y}, scratch.data);
  });
}

}  // namespace jaxplug::gpu_fft
