#include "xla_plugin/ops/fft/kernels/plane.cuh"

JAXPLUG_PLANE_KERNEL(fft_plane_sm90a, float, kInCluster, 64, run<NarrowPlane>)
