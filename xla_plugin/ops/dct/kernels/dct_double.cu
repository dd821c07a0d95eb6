#include "xla_plugin/ops/dct/kernels/dct.cuh"

using namespace jaxplug::gpu_fft;

extern "C" __global__ void __maxnreg__(128) dct_double(const __grid_constant__ DctParams params) {
  CosineTransform<double>(params).run();
}
