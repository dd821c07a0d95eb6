#include "xla_plugin/ops/fft/kernels/plane.cuh"

JAXPLUG_PLANE_KERNEL(fft_plane_double_sm90a, double, kInCluster, 128, run<NarrowPlane>)
