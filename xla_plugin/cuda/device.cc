#include "xla_plugin/cuda/device.h"

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "xla_plugin/cuda/driver.h"

namespace jaxplug::cuda {
namespace {

// python/jaxplug/_core/gpus.py has the same names.
constexpr std::pair<std::string_view, Device> kImposable[] = {
    {"T4", {75, 40, 64 << 10}},      {"A100", {80, 108, 163 << 10}},    {"L4", {89, 58, 99 << 10}},
    {"B200", {100, 148, 227 << 10}}, {"RTX5090", {120, 170, 99 << 10}},
};

// A limit only ever falls: blocks that wait for one another must really fit on the GPU.
Device with_imposed_limits(Device real) {
  const char* wanted = std::getenv("JAXPLUG_GPU_LIMITS");
  if (wanted == nullptr || *wanted == 0) return real;
  for (const auto& [name, other] : kImposable) {
    if (name != wanted) continue;
    return {other.capability, std::min(other.sm_count, real.sm_count),
            std::min(other.max_shared_memory, real.max_shared_memory), real.capability};
  }
  fail(ErrorKind::kInvalidArgument, "JAXPLUG_GPU_LIMITS is '", wanted,
       "'; set it to one of T4, A100, L4, B200, RTX5090");
}

}  // namespace

Device Device::current() {
  CUdevice handle;
  check(driver().cuCtxGetDevice(&handle), "find the context's device");
  auto attribute = [&](CUdevice_attribute which) {
    int value;
    check(driver().cuDeviceGetAttribute(&value, which, handle), "query the device");
    return value;
  };
  return with_imposed_limits({
      .capability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                    attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
      .sm_count = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
      .max_shared_memory = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
  });
}

}  // namespace jaxplug::cuda
