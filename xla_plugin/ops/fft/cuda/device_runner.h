// Runs planned passes on a stream, or in the initialize stage only loads their kernels and tables.
#pragma once

#include "xla_plugin/cuda/resources.h"
#include "xla_plugin/ops/fft/cuda/runner.h"

namespace jaxplug::gpu_fft {

class DeviceRunner : public Runner {
 public:
  DeviceRunner(const cuda::Stream& stream, cuda::Stage stage);

  const void* table(const TableKey& key) override;
  void launch(const Launch& launch, const Pass& pass) override;
  void launch_planes(const PlaneLaunch& launch, const PlanePass& pass) override;
  void zero(void* destination, size_t bytes) override;
  bool try_cufft(const FftnProblem& problem, const void* x, void* y, Scratch scratch) override;

  const cuda::Stream& stream;
  const cuda::Stage stage;
  cuda::References references;  // The tables and cuFFT plans that the launches use.
};

// Calls `plan` with a runner. `key` must hold all that the choice of its passes depends on.
template <class Key, class Plan>
void run_stage(const cuda::Stream& stream, cuda::Stage stage, const Key& key, Plan plan) {
  const auto run = [&] {
    DeviceRunner runner(stream, stage);
    plan(runner);
    return std::move(runner.references);
  };
  if (stage == cuda::Stage::kExecute) return cuda::keep_for_launches(stream, run());
  stream.context().state<cuda::InitializedCalls<Key>>().initialize(key, run);
}

}  // namespace jaxplug::gpu_fft
