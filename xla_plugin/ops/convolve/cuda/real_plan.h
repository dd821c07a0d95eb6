// How a real convolution, or its backward pass, is cut into rows and chunks of rows.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "xla_plugin/ops/convolve/kernels/passes.h"
#include "xla_plugin/ops/convolve/real_problem.h"

namespace jaxplug::convolution {

int64_t knob(const char* name, int64_t otherwise);

// The complex points of a row: those of a team, times the length of a column.
struct RowLength {
  int log2_team;
  int radix = 1;
  int log2_rest = 0;

  int bins() const { return radix << log2_rest; }
  int points() const { return bins() * 16 << log2_team; }
};

// One array's part in a plan.
struct Use {
  void* Buffers::* buffer = nullptr;  // Null for a role that the call lacks.
  Rows rows{};                        // Without their data.
  int slots = 0;                      // Past these, every row is padding.
  int64_t pitch = 0;  // The elements of a row in the scratch; 0 if it is used where it lies.
  DType staged_dtype = DType::kF32;
  int64_t scratch_offset = 0;  // In bytes.

  int64_t row_bytes() const { return pitch * size_of(staged_dtype); }
};

struct RealPlan {
  RowLength length;
  Numbering filters, examples;  // All of them.
  bool examples_first;          // Whether neighbours in memory share their filter.
  std::array<Use, kRoles> uses;

  // The most that one launch takes.
  int chunk_filters, chunk_examples, slices;
  // Where slices leave their parts of the filter's gradient, unless one team computes it whole.
  std::optional<int64_t> terms_offset;
};

// The bytes with which every problem has a plan. real_scratch.py asks for at least these.
int64_t least_scratch(const RealProblem& problem);

// Nothing if the scratch is too small, or both operands are too long.
std::optional<RealPlan> plan_real(const RealProblem& problem, int sm_count, int64_t scratch_bytes);

}  // namespace jaxplug::convolution
