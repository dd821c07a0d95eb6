#include "xla_plugin/ops/fft/cuda/run.h"

#include <tuple>

#include "xla_plugin/ops/fft/cuda/device_runner.h"
#include "xla_plugin/ops/fft/cuda/fftn_plan.h"
#include "xla_plugin/ops/fft/cuda/plan.h"

namespace jaxplug::gpu_fft {
namespace {

// Whether Python may have let the result share the operand's buffer.
bool may_run_in_place(const Runner& runner, const FftProblem& problem) {
  return problem.kind == FftKind::kComplexToComplex && problem.input_length == problem.n &&
         problem.n <= max_line_length(problem.precision, runner.shared_memory);
}

}  // namespace

void fft(const cuda::Stream& stream, cuda::Stage stage, const FftProblem& problem, const void* x,
         void* y, Scratch scratch) {
  const std::tuple key(problem, scratch.bytes, x == y, x == nullptr);
  run_stage(stream, stage, key, [&](DeviceRunner& runner) {
    if (try_rows_in_cufft(runner, problem, x, y, scratch)) return;
    run_fft(runner, problem, x, y, scratch);
    // In place it may take other passes, and without addresses there is no telling.
    if (stage == cuda::Stage::kInitialize && x == nullptr && may_run_in_place(runner, problem)) {
      run_fft(runner, problem, &runner, &runner, scratch);
    }
  });
}

void fftn(const cuda::Stream& stream, cuda::Stage stage, const FftnProblem& problem, const void* x,
          void* y, Scratch scratch) {
  const std::tuple key(problem, scratch.bytes, x == y, x == nullptr);
  run_stage(stream, stage, key, [&](DeviceRunner& runner) {
    if (stage == cuda::Stage::kExecute || x != nullptr) {
      return run_fftn(runner, problem, x, y, scratch);
    }
    // The passes depend on which buffers are the same, so they need addresses to compare.
    std::array<Complex<double>, 3> buffers;
    run_fftn(runner, problem, &buffers[0], &buffers[1], {&buffers[2], scratch.bytes});
    if (problem.kind == FftKind::kComplexToComplex &&
        may_run_in_place(runner, problem.steps().front())) {
      run_fftn(runner, problem, &buffers[0], &buffers[0], {&buffers[2], scratch.bytes});
    }
  });
}

}  // namespace jaxplug::gpu_fft
