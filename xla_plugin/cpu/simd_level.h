// Chooses, at run time, among the builds of a *_simd.cc file.
//
// Such a file defines everything inside namespace jaxplug::cpu::JAXPLUG_SIMD. It must not
// instantiate an inline function or template from outside that namespace, unless it is certain to
// be inlined (std::min is, std::vector is not): the linker keeps one copy of each, and might keep
// the one with instructions that this CPU lacks. So allocate and validate in ordinary files.
#pragma once

namespace jaxplug::cpu {

enum class SimdLevel { kBaseline, kAvx2, kAvx512 };

// The best level that this CPU runs, or a lower one named by JAXPLUG_SIMD. Read once.
// Throws if the variable names no level.
SimdLevel simd_level();

// "baseline", "avx2" or "avx512".
const char* simd_level_name();

}  // namespace jaxplug::cpu

// Both macros are for use inside namespace jaxplug::cpu. The first repeats declarations for each
// level, and the second names the one that belongs to simd_level().
#if defined(__x86_64__) && !defined(JAXPLUG_WITHOUT_AVX2)
#if defined(JAXPLUG_WITHOUT_AVX512)
#define JAXPLUG_WIDEST avx2
#else
#define JAXPLUG_WIDEST avx512
#endif
#define JAXPLUG_SIMD_DECLARE(...) \
  namespace baseline {            \
  __VA_ARGS__                     \
  }                               \
  namespace avx2 {                \
  __VA_ARGS__                     \
  }                               \
  namespace avx512 {              \
  __VA_ARGS__                     \
  }
#define JAXPLUG_SIMD_SELECT(...)                                    \
  (simd_level() == SimdLevel::kAvx512 ? JAXPLUG_WIDEST::__VA_ARGS__ \
   : simd_level() == SimdLevel::kAvx2 ? avx2::__VA_ARGS__           \
                                      : baseline::__VA_ARGS__)
#else
#define JAXPLUG_SIMD_DECLARE(...) \
  namespace baseline {            \
  __VA_ARGS__                     \
  }
#define JAXPLUG_SIMD_SELECT(...) (baseline::__VA_ARGS__)
#endif
