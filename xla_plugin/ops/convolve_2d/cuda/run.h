// Convolution of images on a GPU, in one pass over memory.
#pragma once

#include "xla_plugin/core/array.h"
#include "xla_plugin/cuda/stage.h"
#include "xla_plugin/ops/convolve_2d/problem.h"

namespace jaxplug::convolve_2d {

// The scratch holds filters' spectra, and must have room for one. That is 4 KiB for a filter of up
// to 16 by 32 taps, 36 KiB up to 48 by 96 and 96 KiB beyond; a real one may have twice the rows.
void run(const cuda::Stream& stream, cuda::Stage stage, const Problem& problem, Scratch scratch);

}  // namespace jaxplug::convolve_2d
