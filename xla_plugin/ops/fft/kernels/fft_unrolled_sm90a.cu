#include "xla_plugin/ops/fft/kernels/plane.cuh"
#include "xla_plugin/ops/fft/kernels/unrolled.h"

#define DEFINE_KERNEL(name, mode, ...) \
  JAXPLUG_PLANE_KERNEL(name, float, mode, 64, run_unrolled<__VA_ARGS__>)
JAXPLUG_UNROLLED_PLANES(DEFINE_KERNEL)
