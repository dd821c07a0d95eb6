#include "xla_plugin/ops/fft/kernels/plane.cuh"

JAXPLUG_PLANE_KERNEL(fft_plane_paired, float, kPaired, 128, run<WidePairs>)
