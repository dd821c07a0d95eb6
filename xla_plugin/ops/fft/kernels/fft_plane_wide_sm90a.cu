#include "xla_plugin/ops/fft/kernels/plane.cuh"

JAXPLUG_PLANE_KERNEL(fft_plane_wide_sm90a, float, kInCluster, 128, run<WidePlane>)
