#include "xla_plugin/ops/fft/cuda/fftn_plan.h"

#include "xla_plugin/core/error.h"
#include "xla_plugin/ops/fft/cuda/plan.h"
#include "xla_plugin/ops/fft/cuda/plane_tiling.h"
#include "xla_plugin/ops/fft/cuda/planes.h"

namespace jaxplug::gpu_fft {
namespace {

// Runs two consecutive steps as one pass, if they are the rows and the columns of planes and that
// should be faster.
bool try_one_pass(Runner& runner, const FftProblem& first, const FftProblem& second, const void* x,
                  void* y) {
  const FftProblem& rows = first.inner < second.inner ? first : second;
  const FftProblem& columns = first.inner < second.inner ? second : first;
  const auto across = as_planes(rows), down = as_planes(columns);
  if (!across || !down || !across->across || !down->down) return false;
  if (!are_aligned(x, y, rows.precision)) return false;
  Planes planes = *across;
  planes.down = true, planes.count = columns.outer, planes.rows = columns.n;
  const auto plan = plan_planes(runner, planes);
  if (!plan) return false;
  const auto row_plan = plan_planes(runner, *across), column_plan = plan_planes(runner, *down);
  if (row_plan && column_plan && row_plan->time + column_plan->time < plan->time) return false;
  transform_planes(runner, planes, plan->layout, x, y, rows.inverse, first.scale * second.scale);
  return true;
}

}  // namespace

void run_fftn(Runner& runner, const FftnProblem& problem, const void* x, void* y, Scratch scratch) {
  if (problem.outer == 0 || problem.inner == 0) return;
  const std::vector<FftProblem> steps = problem.steps();
  const bool to_real = problem.kind == FftKind::kComplexToReal;
  if (to_real) {
    const FftProblem& last = steps.back();
    const int64_t bytes =
        last.outer * last.input_length * last.inner * complex_bytes(last.precision);
    require(scratch.bytes >= bytes, "scratch has ", scratch.bytes,
            " bytes, but a real result needs ", bytes, " for a copy of x");
  }
  const auto sink_of = [&](size_t step) {
    return to_real && step + 1 < steps.size() ? scratch.data : y;
  };
  const size_t plane = to_real ? steps.size() - 2 : 0;
  for (size_t s = 0; s < steps.size(); x = sink_of(s++)) {
    if (s == plane && try_one_pass(runner, steps[s], steps[s + 1], x, sink_of(s + 1))) {
      ++s;
    } else if (!prefers_cufft(runner, steps[s]) || !runner.try_cufft(steps[s], x, sink_of(s), {})) {
      run_fft(runner, steps[s], x, sink_of(s), {});
    }
  }
}

}  // namespace jaxplug::gpu_fft
