#include "xla_plugin/cpu/simd_level.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>

#include "xla_plugin/core/error.h"

namespace jaxplug::cpu {
namespace {

constexpr std::array<const char*, 3> kLevelNames = {"baseline", "avx2", "avx512"};

SimdLevel supported_level() {
#if defined(__x86_64__) && !defined(JAXPLUG_WITHOUT_AVX2)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) {
    return SimdLevel::kBaseline;
  }
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
  return avx512 ? SimdLevel::kAvx512 : SimdLevel::kAvx2;
#else
  return SimdLevel::kBaseline;
#endif
}

SimdLevel choose_level() {
  const char* requested = std::getenv("JAXPLUG_SIMD");
  if (requested == nullptr || *requested == '\0') return supported_level();
  const auto found = std::ranges::find(kLevelNames, std::string_view(requested));
  require(found != kLevelNames.end(), "JAXPLUG_SIMD is \"", requested,
          "\"; set it to baseline, avx2 or avx512, or unset it");
  return std::min(static_cast<SimdLevel>(found - kLevelNames.begin()), supported_level());
}

}  // namespace

SimdLevel simd_level() {
  static const SimdLevel level = choose_level();
  return level;
}

const char* simd_level_name() { return kLevelNames[static_cast<int>(simd_level())]; }

}  // namespace jaxplug::cpu
