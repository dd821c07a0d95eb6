#include "xla_plugin/ops/matmul/cuda/tensor_maps.h"

#include "xla_plugin/cuda/tensor_map.h"

namespace jaxplug::matmul {
namespace {

CUtensorMapDataType map_type(DType type) {
  if (is_fp8(type)) return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  if (type == DType::kF32) return CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
  return type == DType::kF16 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16 : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
}

cuda::TensorMapSpec describe(const void* data, DType type, int64_t matrices, int64_t rows,
                             int64_t columns, int box_rows) {
  const int64_t size = size_of(type);
  return {.address = data,
          .type = map_type(type),
          .rank = 3,
          .shape = {columns, rows, matrices},
          .byte_strides = {size, size * columns, size * columns * rows},
          .box = {kRowBytes / size, box_rows, 1},
          .swizzle = CU_TENSOR_MAP_SWIZZLE_128B};
}

CUtensorMap strip_map(const Problem& p, int width, int count) {
  cuda::TensorMapSpec spec = describe(p.result, p.epilogue.type, count, p.m, p.n, kWarpRows);
  spec.shape[0] = width;
  spec.byte_strides[2] = width * spec.byte_strides[0];
  return cuda::encode_tensor_map(spec);
}

}  // namespace

CUtensorMap matrix_map(const void* data, DType type, int64_t matrices, int64_t rows,
                       int64_t columns, int box_rows) {
  return cuda::encode_tensor_map(describe(data, type, matrices, rows, columns, box_rows));
}

// TMA is slow to fill rows beyond the array with zeros, and their results are not wanted anyway.
int loaded_rows(const Problem& p, const Tiling& tiling) {
  const int64_t unit = 8 * tiling.cluster_n;  // each block's part is whole swizzle patterns
  return p.a.transposed ? kTileM : std::min<int64_t>(tiling.tile_m, ceil_div(p.m, unit) * unit);
}

int strip_count(const Problem& p, const Tiling& tiling) {
  return tiling.tile_n == tiling.full_width() ? 0 : p.n / tiling.tile_n;
}

TensorMaps<CUtensorMap> tensor_maps(const Problem& p, const Tiling& tiling) {
  const CUtensorMap result = matrix_map(p.result, p.epilogue.type,
                                        p.result_matrices() * tiling.splits, p.m, p.n, kWarpRows);
  const int count = strip_count(p, tiling);
  const CUtensorMap strips = count > 0 ? strip_map(p, tiling.tile_n, count) : result;
  // An empty operand has no tensor map, and is never loaded.
  if (p.k == 0 || p.b_matrices() == 0) return {result, result, result, strips};
  // The blocks that share a tile each load some of its rows.
  const auto operand = [&](const void* data, int64_t matrices, bool k_contiguous, int64_t extent,
                           int tile_extent, int blocks) {
    return k_contiguous ? matrix_map(data, p.type, matrices, extent, p.k, tile_extent / blocks)
                        : matrix_map(data, p.type, matrices, p.k, extent, kTileK / blocks);
  };
  return {operand(p.a.data, p.a.entries, !p.a.transposed, p.m, loaded_rows(p, tiling),
                  tiling.cluster_n),
          operand(p.b.data, p.b_matrices(), p.b.transposed, p.n, tiling.tile_n, tiling.cluster_m),
          result, strips};
}

}  // namespace jaxplug::matmul
