// Chooses the radices, the tile and the threads of a pass of the plane kernel.
#pragma once

#include <memory>

#include "xla_plugin/ops/fft/cuda/plane_layout.h"
#include "xla_plugin/ops/fft/cuda/runner.h"

namespace jaxplug::gpu_fft {

struct PlanePlan {
  PlaneLayout layout;
  double time;  // An estimate, in microseconds.
};

// The plan that should be fastest, or null if the kernel cannot take these planes. Results are
// cached.
std::shared_ptr<const PlanePlan> plan_planes(const Runner& gpu, const Planes& planes);

}  // namespace jaxplug::gpu_fft
