#include "xla_plugin/ops/recurrence/cuda/pipeline_plan.h"

#include "xla_plugin/core/ceil_div.h"
#include "xla_plugin/ops/recurrence/cuda/limits.h"

namespace jaxplug::recurrence {
namespace {

// The estimates are in nanoseconds on an H100.
constexpr double kBytesPerSm = 22.7;  // Of memory's bandwidth.
constexpr double kFillAndDrain = 1100;

bool a_varies(const Problem& problem) { return problem.a_layout.time_stride != 0; }

bool can_pipeline(const Problem& problem) {
  const bool a_has_rows =
      problem.a_layout.time_stride == problem.inner && is_aligned(problem.a.data);
  return problem.inner > 1 && size_of(problem.dtype) <= 4 && has_aligned_arrays(problem) &&
         (a_has_rows || !a_varies(problem)) &&
         std::max(problem.length, problem.inner * kStageRows) < 1 << 30;
}

// The sum of `f(element size)` over the arrays that are read at every step.
template <class F>
int sum_over_operands(const Problem& problem, F f) {
  return f(size_of(problem.input.dtype)) + (a_varies(problem) ? f(size_of(problem.a.dtype)) : 0) +
         (problem.a_grad ? f(size_of(problem.states.dtype)) : 0);
}

// That one step of one sequence reads and writes.
int step_bytes(const Problem& problem) {
  return sum_over_operands(problem, [](int size) { return size; }) + size_of(problem.output.dtype) +
         (problem.a_grad ? size_of(problem.a_grad.dtype) : 0);
}

double time_in_tiles(const Problem& problem, int multiprocessors) {
  const bool has_halves = problem.is_mixed || size_of(problem.dtype) == 2;
  double efficiency = problem.backward ? 0.93 : has_halves ? 0.78 : 0.88;
  if (problem.inner % vector_steps(problem) != 0) efficiency = has_halves ? 0.35 : 0.6;
  const double bytes = 1.0 * problem.sequences * problem.length * step_bytes(problem);
  return bytes / (efficiency * kBytesPerSm * multiprocessors);
}

// A multiprocessor holds one block. Each wave of them is bound by memory or by a thread's loop.
double time_in_pipeline(const Problem& problem, const PipelinePlan& plan, int multiprocessors) {
  constexpr double kEfficiency = 0.91;
  const double loop_step = problem.backward ? 25 : plan.is_wide ? 20 : 12;
  const double block_bytes = 1.0 * problem.inner / plan.params.strips * step_bytes(problem);
  const auto wave = [&](int64_t blocks) {
    const double memory_step = blocks * block_bytes / (kEfficiency * kBytesPerSm * multiprocessors);
    return blocks == 0 ? 0 : kFillAndDrain + problem.length * std::max(loop_step, memory_step);
  };
  return plan.blocks / multiprocessors * wave(multiprocessors) +
         wave(plan.blocks % multiprocessors);
}

}  // namespace

std::optional<PipelinePlan> plan_pipeline(const Problem& problem, int multiprocessors,
                                          int shared_memory) {
  if (!can_pipeline(problem)) return std::nullopt;
  std::optional<PipelinePlan> best;
  double least_time = time_in_tiles(problem, multiprocessors);
  for (const bool is_wide : {false, true}) {
    const Pipeline pipeline = is_wide ? kWidePipeline : kNarrowPipeline;
    const uint32_t strips = ceil_div(problem.inner, pipeline.width);
    const PipelinePlan plan{.params = {problem, strips},
                            .is_wide = is_wide,
                            .blocks = problem.sequences / problem.inner * strips,
                            .shared_memory = sum_over_operands(
                                problem, [&](int size) { return pipeline.ring_bytes(size); })};
    const int state_bytes = pipeline.width * size_of(DType::kF32);
    const bool fits =
        plan.shared_memory + state_bytes <= shared_memory && plan.blocks <= kMostBlocks;
    if (!fits || (is_wide && problem.backward)) continue;
    const double time = time_in_pipeline(problem, plan, multiprocessors);
    if (time < least_time) best = plan, least_time = time;
  }
  return best;
}

}  // namespace jaxplug::recurrence
