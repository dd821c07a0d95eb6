// Where planned passes run: on a GPU, or nowhere in the tests of the planners.
#pragma once

#include <cstddef>
#include <cstdint>

#include "xla_plugin/core/array.h"
#include "xla_plugin/ops/fft/cuda/tables.h"
#include "xla_plugin/ops/fft/cuda/tiling.h"
#include "xla_plugin/ops/fft/kernels/pass.h"
#include "xla_plugin/ops/fft/problem.h"

namespace jaxplug::gpu_fft {

struct Launch {
  Kernel kernel;
  DType precision;
  int64_t blocks;
  int threads;
  int shared_memory;
};

struct PlanePass;

struct PlaneLaunch {
  DType precision;
  bool wide;
  bool paired;
  const char* unrolled;  // The name of a kernel for just these stages, or null.
  int64_t blocks;
  int threads;
  int shared_memory;
  int cluster;
};

class Runner {
 public:
  Runner(int shared_memory, int sm_count, bool has_clusters)
      : shared_memory(shared_memory), sm_count(sm_count), has_clusters(has_clusters) {}
  virtual ~Runner() = default;

  // Valid for every launch through this runner.
  virtual const void* table(const TableKey& key) = 0;
  virtual void launch(const Launch& launch, const Pass& pass) = 0;
  virtual void launch_planes(const PlaneLaunch& launch, const PlanePass& pass) = 0;
  virtual void zero(void* destination, size_t bytes) = 0;

  // See cufft.h.
  virtual bool try_cufft(const FftnProblem&, const void*, void*, Scratch) { return false; }

  const int shared_memory;  // The most that a block may have.
  const int sm_count;
  const bool has_clusters;
};

}  // namespace jaxplug::gpu_fft
