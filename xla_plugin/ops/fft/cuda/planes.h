// Launches the plane kernel.
#pragma once

#include "xla_plugin/ops/fft/cuda/plane_layout.h"
#include "xla_plugin/ops/fft/cuda/runner.h"

namespace jaxplug::gpu_fft {

// The transform as a pass of the plane kernel, if it pads nothing and its real rows have whole
// pairs.
std::optional<Planes> as_planes(const FftProblem& problem);

// Whether both buffers are aligned as complex numbers are.
bool are_aligned(const void* x, const void* y, DType precision);

// x and y must be aligned as complex numbers are. They may be one buffer, if their strides are
// the same.
void transform_planes(Runner& runner, const Planes& planes, const PlaneLayout& layout,
                      const void* x, void* y, bool inverse, double scale);

}  // namespace jaxplug::gpu_fft
