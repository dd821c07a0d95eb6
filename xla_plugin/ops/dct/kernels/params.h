// The parameter of the cosine and sine kernel: one pass of a DctProblem.
#pragma once

#include "xla_plugin/ops/fft/kernels/line_tile.h"

namespace jaxplug::gpu_fft {

// The operand or the result, of shape (outer, length, inner).
struct DctBuffer {
  void* data;
  int64_t length;
  int stored;  // How many of a line's n points are in memory.
  // A sine of type 2 is the cosine of alternating signs, reversed. Types 3 and 4 are its transpose.
  bool reversed;
  bool alternating;
  bool aligned_rows;  // Each line is contiguous, whole, and made of aligned vectors of four.
};

struct DctParams {
  LineTile layout;
  DctBuffer x, y;
  int64_t lines;
  LongDivisor inner;
  bool aligned_columns;  // The lines of a group are neighbours, and read as one vector.
  bool backwards;        // The first blocks take the last lines.
  int blocks_ahead;      // Of the block whose lines are prefetched, or 0 for none.
  bool sine;
  int type;
  int n;
  double scale;
  double end_weight;
  double end_scale;        // scale / end_weight
  Complex<double> eighth;  // exp(-i pi / 4 n)
  const void* ramp;        // exp(-i pi k / points); in type 4, exp(-i pi k / n)
  const void* quarters;    // exp(-i pi k / 2 n)
};

}  // namespace jaxplug::gpu_fft
