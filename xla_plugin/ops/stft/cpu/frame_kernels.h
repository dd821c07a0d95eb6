// The elementwise steps on either side of a frame's FFT. Each takes `count` numbers.
#pragma once

#include <cstdint>

#include "xla_plugin/cpu/simd_level.h"

namespace jaxplug::cpu {

template <class T>
struct FrameKernels {
  // These set `target` to the products, and add the products to it.
  void (*multiply)(const T* a, const T* b, T* target, int64_t count);
  void (*add_products)(const T* a, const T* b, T* target, int64_t count);

  // Of interleaved complex numbers. A magnitude is right even where its square is out of range.
  void (*squared_magnitudes)(const T* z, T* target, int64_t count);
  void (*magnitudes)(const T* z, T* target, int64_t count);

  // Gives 0 where the weight is below the least normal number.
  void (*divide)(T* sums, const T* weights, int64_t count);
};

JAXPLUG_SIMD_DECLARE(template <class T> const FrameKernels<T>& frame_kernels();)

}  // namespace jaxplug::cpu
