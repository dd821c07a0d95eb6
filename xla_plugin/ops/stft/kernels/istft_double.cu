#include "xla_plugin/ops/stft/kernels/istft.cuh"

using namespace jaxplug::gpu_fft;

extern "C" __global__ void __maxnreg__(128)
    istft_double(const __grid_constant__ IstftParams params) {
  Synthesis<double>(params).run();
}
