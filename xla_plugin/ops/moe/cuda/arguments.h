// The kernels' arguments that both ways to run a layer build.
#pragma once

#include "xla_plugin/cuda/tensor_map.h"
#include "xla_plugin/ops/moe/problem.h"

namespace jaxplug::moe {

// Dense matrices, as they are stored.
struct Matrices {
  const void* data = nullptr;
  int64_t count = 0, rows = 0, columns = 0;
  int64_t element_bytes = 2;
};

// The swizzle spans a row of the box, or `least_pitch` bytes, which each row then takes in shared
// memory. With no matrices there is no map.
inline CUtensorMap tensor_map(const Matrices& m, int box_rows, int box_columns = kPanel,
                              int64_t least_pitch = 0) {
  if (m.count == 0) return {};
  const int64_t size = m.element_bytes, span = std::max(box_columns * size, least_pitch);
  return cuda::encode_tensor_map(
      {.address = m.data,
       .type = size == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16,
       .rank = 3,
       .shape = {m.columns, m.rows, m.count},
       .byte_strides = {size, size * m.columns, size * m.columns * m.rows},
       .box = {box_columns, box_rows, 1},
       .swizzle = span == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                  : span == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                               : CU_TENSOR_MAP_SWIZZLE_32B});
}

inline CombineParameters combine_parameters(const Problem& p, const Workspace& work, void* result) {
  return {.terms = work.terms,
          .result = result,
          .type = p.type,
          .weighted = !p.backward,
          .width = static_cast<int32_t>(p.d),
          .pre_activation = p.backward ? nullptr : p.pre_activation,
          .pre_activation_width = static_cast<int32_t>(p.pre_activation_width())};
}

}  // namespace jaxplug::moe
