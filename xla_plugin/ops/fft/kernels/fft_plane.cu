#include "xla_plugin/ops/fft/kernels/plane.cuh"

JAXPLUG_PLANE_KERNEL(fft_plane, float, kAlone, 64, run<NarrowPlane>)
