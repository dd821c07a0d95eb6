// Common sequences of stages have plane kernels of their own, in single precision on Hopper. A
// small launch lasts as long as one thread does, and a third of that goes on choosing each stage's
// code.
#pragma once

#include "xla_plugin/ops/fft/kernels/plane_pass.h"

namespace jaxplug::gpu_fft {

// A butterfly's radix, negative if it ends an axis and so has no twiddles, or 0 for real bins.
constexpr int unrolled_code(PlaneStage::Kind kind, int radix) {
  if (kind == PlaneStage::kRealBins) return 0;
  return kind == PlaneStage::kCopy ? 1 : kind == PlaneStage::kButterfly ? -radix : radix;
}

}  // namespace jaxplug::gpu_fft

// Each kernel's name, its mode, and its stages.
#define JAXPLUG_UNROLLED_PLANES(X)                \
  X(fft_64, kAlone, 8, -8)                        \
  X(fft_128, kAlone, 16, -8)                      \
  X(fft_256, kAlone, 16, -16)                     \
  X(fft_512, kAlone, 8, 8, -8)                    \
  X(fft_1024, kAlone, 16, 8, -8)                  \
  X(fft_2048, kInCluster, 16, 16, -8)             \
  X(fft_4096, kInCluster, 16, 16, -16)            \
  X(irfft_128, kAlone, 0, 8, -8)                  \
  X(irfft_256, kAlone, 0, 16, -8)                 \
  X(irfft_512, kAlone, 0, 16, -16)                \
  X(irfft_1024, kAlone, 0, 8, 8, -8)              \
  X(fft_64x64, kAlone, 8, 8, -8, -8)              \
  X(rfft_64x64, kAlone, 4, -8, 0, 8, -8)          \
  X(fft_128x128, kInCluster, 16, -8, 16, -8)      \
  X(rfft_128x128, kAlone, 8, -8, 0, 16, -8)       \
  X(fft_256x256, kInCluster, 16, -16, 16, -16)    \
  X(rfft_256x256, kInCluster, 16, -8, 0, 16, -16) \
  X(irfft_256x256, kInCluster, 16, -16, 0, 16, -8)
