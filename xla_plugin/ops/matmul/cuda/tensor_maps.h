// The tensor maps of a product's operands and result.
#pragma once

#include <cuda.h>

#include "xla_plugin/ops/matmul/problem.h"

namespace jaxplug::matmul {

// Over (columns, rows, matrices) of dense matrices, with boxes of kRowBytes by `box_rows`.
CUtensorMap matrix_map(const void* data, DType type, int64_t matrices, int64_t rows,
                       int64_t columns, int box_rows);

// Makes the maps for a tiled product, and fills in what `parameters` says about their boxes.
TensorMaps<CUtensorMap> tensor_maps(const Problem& problem, Parameters& parameters);

}  // namespace jaxplug::matmul
