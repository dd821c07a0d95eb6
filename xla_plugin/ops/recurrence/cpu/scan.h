#pragma once

#include <cstddef>
#include <cstdint>

#include "xla_plugin/cpu/simd_level.h"
#include "xla_plugin/ops/recurrence/problem.h"

namespace jaxplug::cpu {

// Steps [from, to) of sequences [first, last). Steps are counted in the walk's order.
struct ScanRange {
  int64_t first;
  int64_t last;
  int64_t from;
  int64_t to;
  // Null if the range has every step. Otherwise it gets the sequences' states after the range, in
  // a form of the scan's own, and holds those before it unless `from` is 0. Zero bytes are zeros.
  std::byte* states = nullptr;
};

// The range has at least one step.
JAXPLUG_SIMD_DECLARE(void scan_sequences(const recurrence::Problem& problem, ScanRange range);)

}  // namespace jaxplug::cpu
