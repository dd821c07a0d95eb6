#include "xla_plugin/ops/fft/kernels/plane.cuh"

JAXPLUG_PLANE_KERNEL(fft_plane_wide, float, kAlone, 128, run<WidePlane>)
