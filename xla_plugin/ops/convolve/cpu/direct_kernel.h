#pragma once

#include <cstdint>

#include "xla_plugin/cpu/simd_level.h"

namespace jaxplug::cpu {

// Where this kernel and transforms cost about the same.
inline constexpr int64_t kMaxDirectRealTaps = 64;
inline constexpr int64_t kMaxDirectComplexTaps = 32;

// The kernel may read this many bytes past the signal's end; what they hold does not matter.
inline constexpr int64_t kDirectSlackBytes = 64;

// y[i] = sum over j of signal[i + taps - 1 - j] * filter[j], for i below count, on numbers of
// `parts` scalars.
JAXPLUG_SIMD_DECLARE(template <class T> void apply_taps(const T* signal, const T* filter,
                                                        int64_t taps, int parts, T* y,
                                                        int64_t count);)

// Adds to sums[j] the sum over i of signal[i + j] * other[i], for j below taps and i below count.
JAXPLUG_SIMD_DECLARE(void add_correlation(const float* signal, const float* other, int64_t count,
                                          int64_t taps, double* sums);)

}  // namespace jaxplug::cpu
