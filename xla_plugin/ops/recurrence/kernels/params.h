// What the host tells the scan kernels.
//
// A thread walks a segment: consecutive steps of one sequence. A block holds a tile: `width`
// sequences by `threads / width` consecutive segments. The sequences of a tile are a group.
#pragma once

#include <cstdint>

#include "xla_plugin/ops/recurrence/problem.h"

namespace jaxplug::recurrence {

inline constexpr int kScanThreads = 256;  // At most. A block that chains has exactly these.
inline constexpr int kScanBlocksPerSm = 3;
inline constexpr int kWarpSize = 32;
inline constexpr int kVectorBytes = 16;
inline constexpr int kMaxSegmentBytes = 128;

// Tiles wait in shared memory, which holds twice what registers could. What is waiting is what
// hides the latency of memory and of other blocks.
inline constexpr int kScanSharedBytesPerThread = 2 * kMaxSegmentBytes;

// The size of one sequence's entry in the look-back tree.
JAXPLUG_HOST_DEVICE constexpr int node_vectors(int state_bytes) { return state_bytes / 8 + 1; }

enum class Schedule : int32_t {
  kRelayed,    // A block walks all tiles of a group a warp or more wide; its segments take turns.
  kPredicted,  // At any width, with a tile's segments starting together from predicted states.
  kChained,    // A block takes one tile, and predicts its state from what earlier tiles publish.
  kRepair,     // kPredicted, for only the groups in which kChained mispredicted.
};

struct ScanParams {
  Problem problem;
  Schedule schedule;
  int32_t log_width;
  int32_t steps;     // In a segment: a whole number of vectors.
  int64_t segments;  // In a sequence.
  // A contiguous sequence's first segment starts early, at a multiple of this many elements.
  int32_t alignment;
  uint32_t groups;
  uint32_t tiles;  // In a group.

  // Whether aligned vectors can move `a`, and the arrays of full size.
  bool a_has_vectors;
  bool has_vectors;

  // Zeroed scratch, for kChained and kRepair.
  uint32_t* next_ticket;
  uint32_t* mispredicted;  // One flag a group.
  void* nodes;             // The look-back tree.
};

}  // namespace jaxplug::recurrence
