// Chooses a LineTile: its radices, how many lines it has, and their padding.
#pragma once

#include <compare>
#include <cstdint>

#include "xla_plugin/ops/fft/cuda/runner.h"
#include "xla_plugin/ops/fft/kernels/fixed_lines.h"

namespace jaxplug::gpu_fft {

struct LineRequest {
  DType precision;
  int points;                      // Complex ones, in a line.
  int64_t count;                   // Of lines in all.
  int64_t adjacent = 1;            // How many in a row are interleaved in memory.
  int reserved_bytes = 0;          // Of shared memory, which the kernel uses after the tile.
  FixedUse use = FixedUse::kNone;  // Which of kFixedLines can do the work.
};

struct LineTiling {
  LineTile layout;
  int threads;
  int shared_memory;  // With the reserved bytes.
  int fixed = -1;     // The index in kFixedLines, if it is one of them.
};

// How many complex points stand for n real ones: an even number is transformed in pairs.
constexpr int64_t packed_points(int64_t n) { return n % 2 == 0 ? n / 2 : n; }

// Throws unless the line is smooth and has at most so many bytes. fused_lengths.py agrees.
void check_fused_length(int64_t points, DType precision, int64_t most_bytes = 64 << 10);

LineTiling choose_line_tiling(Runner& runner, const LineRequest& request);

}  // namespace jaxplug::gpu_fft
