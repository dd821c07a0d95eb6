// The facts about a GPU that launches depend on, read once per context.
#pragma once

namespace jaxplug::cuda {

struct Device {
  int capability;  // 90 for sm_90
  int sm_count;
  int max_shared_memory;  // bytes per block, after opting in
  // Decides which code loads. The rest are another GPU's if JAXPLUG_GPU_LIMITS names one.
  int real_capability = capability;

  bool has_clusters() const { return capability >= 90; }

  // Queries the device of the current context.
  static Device current();
};

}  // namespace jaxplug::cuda
