// Checks the arrays of the matrix targets, and turns them into problems.
//
// The Batch has at most four axes. Rows of A, B and the result are multiples of 8 elements, or 16
// of FP8: TMA needs strides of whole 16 bytes, and stores whole 16 bytes even past the end of a
// row.
#pragma once

#include <optional>
#include <string_view>

#include "xla_plugin/core/array.h"
#include "xla_plugin/ops/matmul/problem.h"

namespace jaxplug::matmul {

// The kernels count in 32 bits, and round up to whole clusters of tiles.
inline constexpr int64_t kMaxCount = 2'000'000'000;

// One float32 for each block of an FP8 operand, with the operand's leading axes. A line is a row of
// A or a column of B. A block's sizes are powers of two, or 0 for the whole axis. Its depth is at
// least 128, and of B it has one line or at least 128. With one line and several blocks in depth,
// B's scales must be transposed. A dense product's A may be 16-bit, with empty scales, and B's
// block may then have any power of two of lines.
struct OperandScales {
  Array array;  // (..., blocks of lines, blocks in depth)
  int64_t block_lines, block_depth;
  bool transposed;  // stored with the last two axes swapped
};

struct ProductScales {
  OperandScales a, b;
};

// result (m, n) = activation(a (m, k) b (k, n) + bias (n)) + addend (m, n)
// The addend has the result's shape exactly. Scratch may be empty.
struct DenseCall {
  Array a, b;
  std::optional<Array> bias, addend;
  Array result;
  Scratch scratch;
  bool transpose_a = false, transpose_b = false;
  std::string_view activation = "none";
  bool overlapped = false;
  std::optional<ProductScales> scales;
};

// Sizes are (s) and the offset (); the result or `rhs` has groups offset, offset + 1, ... of them.
struct GroupedCall {
  Array lhs, rhs, sizes, offset, result;
  Scratch scratch;
  std::optional<ProductScales> scales;
};

// Enough for one cluster. More lets more blocks run.
inline constexpr int64_t kMinGroupedScratch = 16384;

void check_aligned(std::string_view name, const void* data, int bytes);

Problem decode_dense(const DenseCall& call);

// result (m, n) = lhs (m, k) rhs (groups, k, n), each group of rows with its own matrix
Problem decode_grouped(const GroupedCall& call, bool transpose_rhs);

// result (groups, k, n) = the transpose of lhs (m, k), times rhs (m, n), over each group of rows
Problem decode_grouped_gradient(const GroupedCall& call);

}  // namespace jaxplug::matmul
