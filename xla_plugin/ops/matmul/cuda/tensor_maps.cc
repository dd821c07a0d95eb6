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

CUtensorMap with_box_columns(cuda::TensorMapSpec spec, int columns) {
  spec.box[0] = columns;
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

TensorMaps<CUtensorMap> tensor_maps(const Problem& p, const Tiling& tiling) {
  const auto result =
      describe(p.result, p.epilogue.type, p.result_matrices() * tiling.splits, p.m, p.n, kWarpRows);
  TensorMaps<CUtensorMap> maps;
  maps.a = maps.b = maps.b_tail = maps.result = maps.result_tail = cuda::encode_tensor_map(result);
  if (const int rest = tiling.tile_n % result.box[0])
    maps.result_tail = with_box_columns(result, rest);
  // An empty operand has no tensor map, and is never loaded.
  if (p.k == 0 || p.b_matrices() == 0) return maps;
  // The blocks that share a tile each load some of its rows.
  const auto operand = [&](const void* data, int64_t matrices, bool k_contiguous, int64_t extent,
                           int tile_extent, int blocks) {
    return k_contiguous ? describe(data, p.type, matrices, extent, p.k, tile_extent / blocks)
                        : describe(data, p.type, matrices, p.k, extent, kTileK / blocks);
  };
  const auto b =
      operand(p.b.data, p.b_matrices(), p.b.transposed, p.n, tiling.tile_n, tiling.cluster_m);
  maps.a = cuda::encode_tensor_map(operand(p.a.data, p.a.entries, !p.a.transposed, p.m,
                                           loaded_rows(p, tiling), tiling.cluster_n));
  maps.b = cuda::encode_tensor_map(b);
  if (tiling.tail_width() < kPanelColumns && !p.b.transposed)
    maps.b_tail = with_box_columns(b, tiling.tail_width());
  return maps;
}

}  // namespace jaxplug::matmul
