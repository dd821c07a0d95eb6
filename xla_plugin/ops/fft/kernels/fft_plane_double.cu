#include "xla_plugin/ops/fft/kernels/plane.cuh"

JAXPLUG_PLANE_KERNEL(fft_plane_double, double, kAlone, 128, run<NarrowPlane>)
