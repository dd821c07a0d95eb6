#include "xla_plugin/ops/stft/kernels/stft.cuh"

using namespace jaxplug::gpu_fft;

extern "C" __global__ void __maxnreg__(128) stft_double(const __grid_constant__ StftParams params) {
  Analysis<double>(params).run();
}
