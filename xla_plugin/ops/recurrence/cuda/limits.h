// What both planners ask of a problem.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

#include "xla_plugin/ops/recurrence/kernels/params.h"

namespace jaxplug::recurrence {

inline constexpr int64_t kMostBlocks = std::numeric_limits<int32_t>::max();

inline int vector_steps(const Problem& problem) { return kVectorBytes / size_of(problem.dtype); }

inline bool is_aligned(const void* data) {
  return reinterpret_cast<uintptr_t>(data) % kVectorBytes == 0;
}

// Of the arrays that have the result's shape.
inline bool has_aligned_arrays(const Problem& problem) {
  const std::array arrays{problem.input, problem.states, problem.output, problem.a_grad};
  return std::ranges::all_of(arrays, is_aligned, &Elements::data);
}

}  // namespace jaxplug::recurrence
