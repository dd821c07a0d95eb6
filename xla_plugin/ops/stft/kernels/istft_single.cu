#include "xla_plugin/ops/stft/kernels/istft.cuh"

using namespace jaxplug::gpu_fft;

extern "C" __global__ void __maxnreg__(80)
    istft_single(const __grid_constant__ IstftParams params) {
  Synthesis<float>(params).run();
}
