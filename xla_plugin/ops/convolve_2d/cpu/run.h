// Convolution of images on the CPU, in tiles that stay in the cache.
#pragma once

#include "xla_plugin/cpu/executor.h"
#include "xla_plugin/ops/convolve_2d/problem.h"

namespace jaxplug::cpu {

void convolve_images(const convolve_2d::Problem& problem, Executor& executor);

}  // namespace jaxplug::cpu
