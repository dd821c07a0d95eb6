// Rounds an array to FP8, with a scale for each block.
#pragma once

#include "xla_plugin/core/array.h"
#include "xla_plugin/cuda/stage.h"
#include "xla_plugin/ops/matmul/kernels/quantize.h"

namespace jaxplug::matmul {

struct Quantization {
  // Checks the arrays: `x` and `values` (..., rows, columns), and `scales` (..., down, across).
  Quantization(const Array& x, const Array& values, const Array& scales, int64_t block_rows,
               int64_t block_columns);

  void run(const cuda::Stream& stream, cuda::Stage stage) const;

 private:
  DType type_;
  QuantizeParameters parameters_{};
};

}  // namespace jaxplug::matmul
