#include "xla_plugin/ops/fft/kernels/plane.cuh"

JAXPLUG_PLANE_KERNEL(fft_plane_double, double, NarrowPlane, false, 128)
