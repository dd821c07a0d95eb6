// Which kernels a real convolution or its backward pass takes, and in what chunks of rows.
#pragma once

#include <array>
#include <optional>

#include "xla_plugin/cuda/device.h"
#include "xla_plugin/ops/convolve/kernels/passes.h"
#include "xla_plugin/ops/convolve/real_problem.h"

namespace jaxplug::convolution {

// The complex points of a row: those of a team, times the length of a column.
struct RowLength {
  int log2_team;
  int radix = 1;  // Of a pass over columns. Without one, a cluster transforms any columns.
  int log2_rest = 0;

  bool has_column_passes() const { return radix > 1; }
  int bins() const { return radix << log2_rest; }
  int points() const { return bins() * 16 << log2_team; }
};

// What multiplies the spectra.
enum class RowKernel {
  kContiguous,      // Of rows that a block holds, or of the bins between two passes over columns.
  kLongCluster,     // Of contiguous rows that a cluster holds.
  kStridedCluster,  // Of neighbouring rows that fill a sector.
  kPanels,          // Of many such, going forward in float32.
};

// One array's part in a plan.
struct Use {
  void* Buffers::* buffer = nullptr;  // Null for a role that the call lacks.
  Rows rows{};                        // Without their data.
  int64_t pitch = 0;  // The elements of a row in the scratch; 0 if it is used where it lies.
  DType staged_dtype = DType::kF32;
  int64_t scratch_offset = 0;  // In bytes.

  int64_t row_bytes() const { return pitch * size_of(staged_dtype); }
};

struct RealPlan {
  RowLength length;
  RowKernel kernel;
  int cluster;                  // Its blocks.
  Numbering filters, examples;  // All of them.
  int64_t adjacent_rows;        // Those that lie side by side in memory.
  bool examples_first;          // Whether those share their filter.
  std::array<Use, kRoles> uses;

  // The most that one launch takes.
  int chunk_filters, chunk_examples, slices;
  // Where slices leave their parts of the filter's gradient, unless one team computes it whole.
  std::optional<int64_t> terms_offset;

  bool is_backward() const { return uses[kSum].buffer != nullptr; }
};

// The bytes with which every problem has a plan. real_scratch.py asks for at least these.
int64_t least_scratch(const RealProblem& problem);

// Nothing if the scratch is too small, or both operands are too long. `is_aligned` says whether all
// buffers begin at multiples of 16 bytes.
std::optional<RealPlan> plan_real(const RealProblem& problem, const cuda::Device& device,
                                  int64_t scratch_bytes, bool is_aligned);

}  // namespace jaxplug::convolution
