// What a tiling of the plane kernel should cost on a GPU.
#pragma once

#include "xla_plugin/ops/fft/cuda/plane_layout.h"
#include "xla_plugin/ops/fft/cuda/runner.h"

namespace jaxplug::gpu_fft {

// The name of the kernel that has the stages of this tiling unrolled, or null.
const char* unrolled_kernel(const Runner& gpu, const Planes& planes, const PlaneTiling& tiling);

// The most threads that a multiprocessor has registers for.
int max_threads(const Planes& planes, const PlaneTiling& tiling);

// How many blocks share a multiprocessor, and the shared memory that each may then have.
struct Occupancy {
  int blocks;
  int shared_memory;
};
Occupancy occupancy(const Runner& gpu, const Planes& planes, const PlaneTiling& tiling);

// For one butterfly, without finding its points.
double butterfly_instructions(int radix, bool twiddled);

// In microseconds. `conflicts` is that of the tiling's layout.
double estimate_time(const Runner& gpu, const Planes& planes, const PlaneTiling& tiling,
                     double conflicts = 1);

// How many tiles ahead a block should prefetch, or 0 if that would be slower.
int prefetch_distance(const Runner& gpu, const Planes& planes, const PlaneTiling& tiling);

}  // namespace jaxplug::gpu_fft
