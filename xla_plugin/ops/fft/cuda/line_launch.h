// Launches a kernel that works on a LineTile.
#pragma once

#include "xla_plugin/core/error.h"
#include "xla_plugin/ops/fft/cuda/device_runner.h"
#include "xla_plugin/ops/fft/cuda/line_tiling.h"

namespace jaxplug::gpu_fft {

// The binaries of one transform. Each of the first two holds one kernel, of its own name.
struct LineKernels {
  const cuda::EmbeddedBinary &in_single, &in_double, &fixed;
};

// The initialize stage only loads the kernel.
template <class Params>
void launch_lines(const DeviceRunner& runner, const LineKernels& kernels, DType precision,
                  const LineTiling& tiling, int64_t blocks, const Params& params) {
  require(blocks <= INT32_MAX, "the array needs ", blocks, " blocks, which no launch can have");
  const cuda::EmbeddedBinary& general =
      precision == DType::kF32 ? kernels.in_single : kernels.in_double;
  cuda::Context& context = runner.stream.context();
  const cuda::Function& function =
      tiling.fixed < 0 ? context.function(general, general.name)
                       : context.function(kernels.fixed, concat(general.name, "_", tiling.fixed));
  if (runner.stage == cuda::Stage::kInitialize) return;
  runner.stream.launch(
      function, {.grid = blocks, .block = tiling.threads, .shared_memory = tiling.shared_memory},
      params);
}

}  // namespace jaxplug::gpu_fft
