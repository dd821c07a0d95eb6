// A matrix product on the GPU: result (batch, m, n) = A (batch, m, k) times B (batch, k, n).
#pragma once

#include <cstdint>
#include <optional>

#include "xla_plugin/ops/matmul/kernels/params.h"

namespace jaxplug::matmul {

// Dense row-major matrices.
struct Matrices {
  const void* data = nullptr;
  bool transposed = false;  // stored with the last two axes swapped
  int64_t entries = 1;
  Broadcast batch;
};

// With Grouping::kRows, B is (batch, groups, k, n). With kSum, the result is (batch, groups, m, n).
struct Problem {
  DType type = DType::kBF16;  // of A; and of B, unless that is FP8
  int64_t batch = 1, m = 0, n = 0, k = 0;
  Matrices a, b;
  std::optional<Scaling> scaling;  // if B is FP8. Then B is transposed and A is not
  Groups groups;
  Epilogue epilogue;
  const void* addend = nullptr;  // what the result starts as, if the epilogue accumulates
  void* result = nullptr;
  void* scratch = nullptr;
  int64_t scratch_bytes = 0;
  bool overlapped = false;  // a hint that a collective holds some multiprocessors meanwhile

  DType b_type() const { return scaling ? scaling->b_type : type; }
  // Whether B is FP8 and A is not.
  bool widens_b() const { return scaling && !is_fp8(type); }
  int step_k() const { return scaling ? kScaledTileK : kTileK; }
  // Whether each column of B has its own scale, which changes along the sum.
  bool has_column_scales() const {
    return scaling && scaling->b.line_shift == 0 && scaling->b.line_stride != 0;
  }
  int64_t b_matrices() const {
    return b.entries * (groups.grouping == Grouping::kRows ? groups.count : 1);
  }
  int64_t result_matrices() const {
    return batch * (groups.grouping == Grouping::kSum ? groups.count : 1);
  }
};

}  // namespace jaxplug::matmul
