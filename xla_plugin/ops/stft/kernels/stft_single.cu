#include "xla_plugin/ops/stft/kernels/stft.cuh"

using namespace jaxplug::gpu_fft;

extern "C" __global__ void __maxnreg__(80) stft_single(const __grid_constant__ StftParams params) {
  Analysis<float>(params).run();
}
