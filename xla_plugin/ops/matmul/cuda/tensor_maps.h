// The tensor maps of a product's operands and result.
#pragma once

#include <cuda.h>

#include "xla_plugin/ops/matmul/problem.h"

namespace jaxplug::matmul {

// Over (columns, rows, matrices) of dense matrices, with boxes of kRowBytes by `box_rows`.
CUtensorMap matrix_map(const void* data, DType type, int64_t matrices, int64_t rows,
                       int64_t columns, int box_rows);

// How many rows of each tile of A are loaded.
int loaded_rows(const Problem& problem, const Tiling& tiling);

TensorMaps<CUtensorMap> tensor_maps(const Problem& problem, const Tiling& tiling);

}  // namespace jaxplug::matmul
