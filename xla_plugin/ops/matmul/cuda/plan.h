// Chooses how to cut up a matrix product.
#pragma once

#include "xla_plugin/ops/matmul/problem.h"

namespace jaxplug::matmul {

// The tiling that a simple model of Hopper predicts to be fastest. The problem must have results.
Tiling choose_tiling(const Problem& problem, int sm_count);

// Makes choose_tiling return this, for tests. It must suit the problems and their scratch.
void use_tiling(std::optional<Tiling> tiling);

// Whether every block has a multiprocessor to itself.
bool fits_one_wave(const Problem& problem, const Tiling& tiling, int sm_count);

// Whether to keep an operand out of L2.
bool streams_a(const Problem& problem, const Tiling& tiling);
bool streams_b(const Problem& problem, const Tiling& tiling);

// How many clusters' tiles there are at most. How many groups make is known only on the device.
int64_t most_tiles(const Problem& problem, const Tiling& tiling);

}  // namespace jaxplug::matmul
