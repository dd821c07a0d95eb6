// Copies real rows between an array, in its own type and layout, and dense rows of float32.
#pragma once

#include <cstdint>

#include "xla_plugin/core/dtype.h"
#include "xla_plugin/cpu/simd_level.h"

namespace jaxplug::cpu {

// Sample i of row r is at element r + i * stride of the array, and at r * pitch + i of the copy.
struct RowCopy {
  void* array;
  DType dtype;
  int64_t stride;
  float* dense;
  int64_t pitch;
  int64_t rows;
  int64_t samples;
};

JAXPLUG_SIMD_DECLARE(void copy_rows(const RowCopy& copy, bool to_dense);)

}  // namespace jaxplug::cpu
