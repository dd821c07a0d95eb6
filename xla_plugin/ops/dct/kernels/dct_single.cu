#include "xla_plugin/ops/dct/kernels/dct.cuh"

using namespace jaxplug::gpu_fft;

extern "C" __global__ void __maxnreg__(72) dct_single(const __grid_constant__ DctParams params) {
  CosineTransform<float>(params).run();
}
