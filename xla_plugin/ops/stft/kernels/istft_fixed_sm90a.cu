#include "xla_plugin/ops/stft/kernels/istft.cuh"

using namespace jaxplug::gpu_fft;

#define JAXPLUG_FIXED_KERNEL(index)                                      \
  extern "C" __global__ void __maxnreg__(64)                             \
      istft_single_##index(const __grid_constant__ IstftParams params) { \
    Synthesis<float, index>(params).run();                               \
  }

JAXPLUG_FIXED_KERNEL(0)
JAXPLUG_FIXED_KERNEL(1)
JAXPLUG_FIXED_KERNEL(2)
JAXPLUG_FIXED_KERNEL(3)
JAXPLUG_FIXED_KERNEL(4)
JAXPLUG_FIXED_KERNEL(5)
