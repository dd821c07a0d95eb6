// Real convolution in single precision, and its backward pass, on a GPU.
#pragma once

#include "xla_plugin/cuda/stage.h"
#include "xla_plugin/ops/convolve/real_problem.h"

namespace jaxplug::gpu_fft {
class DeviceRunner;
}

namespace jaxplug::convolution {

struct RealPlan;

void run_plan(gpu_fft::DeviceRunner& runner, const RealPlan& plan, const Buffers& buffers,
              void* scratch);

void run(const cuda::Stream& stream, cuda::Stage stage, const RealProblem& problem,
         const Buffers& buffers, Scratch scratch);

}  // namespace jaxplug::convolution
