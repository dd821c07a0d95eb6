#include "xla_plugin/ops/recurrence/cuda/run.h"

#include "embedded_kernels.h"
#include "xla_plugin/cuda/stream.h"
#include "xla_plugin/ops/recurrence/cuda/pipeline_plan.h"
#include "xla_plugin/ops/recurrence/cuda/plan.h"

namespace jaxplug::recurrence {
namespace {

const cuda::EmbeddedBinary& binary_for(const Problem& problem) {
  if (problem.is_mixed) return kernels::recurrence_mixed;
  switch (problem.dtype) {
    case DType::kF16:
      return kernels::recurrence_f16;
    case DType::kBF16:
      return kernels::recurrence_bf16;
    case DType::kF32:
      return kernels::recurrence_f32;
    case DType::kF64:
      return kernels::recurrence_f64;
    case DType::kC64:
      return kernels::recurrence_c64;
    default:
      return kernels::recurrence_c128;
  }
}

}  // namespace

void run(const cuda::Stream& stream, cuda::Stage stage, const Problem& problem, Scratch scratch) {
  constexpr const char* kNames[2][2] = {{"forward_strided", "forward_contiguous"},
                                        {"backward_strided", "backward_contiguous"}};
  const cuda::Function& kernel =
      stream.context().function(binary_for(problem), kNames[problem.backward][problem.inner == 1]);
  // Which kernels run depends on addresses too, which may change after the initialize stage.
  const auto pipelined = [&](bool is_wide) -> const cuda::Function& {
    const char* forward = is_wide ? "forward_wide" : "forward_narrow";
    return stream.context().function(kernels::recurrence_pipelined,
                                     problem.backward ? "backward_narrow" : forward);
  };
  if (problem.inner > 1) {
    for (const bool is_wide : {false, true}) pipelined(is_wide);
  }
  if (stage == cuda::Stage::kInitialize) return;

  if (problem.length == 0 && problem.initial_grad) {
    stream.zero(problem.initial_grad.data, problem.sequences * size_of(problem.initial_grad.dtype));
  }
  if (problem.sequences == 0 || problem.length == 0) return;

  const cuda::Device& device = stream.context().device();
  if (const auto plan = plan_pipeline(problem, device.sm_count, device.max_shared_memory)) {
    const LaunchConfig config{.grid = plan->blocks,
                              .block = (plan->is_wide ? kWidePipeline : kNarrowPipeline).threads(),
                              .shared_memory = plan->shared_memory};
    return stream.launch(pipelined(plan->is_wide), config, plan->params);
  }

  auto [params, threads, scratch_bytes] = choose_plan(problem, device.sm_count, scratch);
  LaunchConfig config{.block = threads, .shared_memory = threads * kScanSharedBytesPerThread};
  if (params.schedule == Schedule::kChained) {
    stream.zero(scratch.data, scratch_bytes);  // On the stream, so that a graph's replay does too.
    config.grid = int64_t{params.groups} * params.tiles;
    stream.launch(kernel, config, params);
    params.schedule = Schedule::kRepair;
  }
  config.grid = params.groups;
  stream.launch(kernel, config, params);
}

}  // namespace jaxplug::recurrence
