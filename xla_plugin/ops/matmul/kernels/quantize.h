// What the host tells the quantize kernel.
#pragma once

#include <cstdint>

#include "xla_plugin/core/dtype.h"

namespace jaxplug::matmul {

// A thread holds kQuantizeVectors vectors of kQuantizeWidth neighbouring values.
inline constexpr int kQuantizeWidth = 8;
inline constexpr int kQuantizeVectors = 4;
inline constexpr int kMaxQuantizeThreads = 1024;

struct QuantizeParameters {
  const void* x;
  void* values;
  float* scales;
  DType type;  // of the values
  // Widths are in vectors.
  uint32_t rows, width;  // of a matrix
  uint32_t block_rows, block_width;
  uint32_t blocks_down, blocks_across, blocks;
  uint32_t team_shift;  // the logarithm of how many threads share a block
};

}  // namespace jaxplug::matmul
