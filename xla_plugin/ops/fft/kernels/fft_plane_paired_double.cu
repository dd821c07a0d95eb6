#include "xla_plugin/ops/fft/kernels/plane.cuh"

JAXPLUG_PLANE_KERNEL(fft_plane_paired_double, double, kPaired, 128, run<NarrowPairs>)
