// The parameter of the plane kernel, which transforms the rows of dense planes, their columns, or
// both, in one pass over memory.
//
// A block, or a cluster, holds a tile in shared memory. Each axis is factored into digits, and each
// stage transforms one digit in place, decimating in frequency. The host works out every stride, so
// the kernel knows nothing of axes, and has one copy of each radix for all of its stages.
#pragma once

#include <array>
#include <cstdint>

#include "xla_plugin/ops/fft/kernels/radices.h"

namespace jaxplug::gpu_fft {

inline constexpr int kMaxPlaneStages = 8;
inline constexpr int kMaxPlaneRadix = 32;
inline constexpr int kMaxPlaneThreads = 1024;
inline constexpr int kPlaneTerms = 5;

// The stage that splits or merges the bins of real rows takes this many pairs of them at a time,
// and one more for the middle bin.
inline constexpr int kPairsEach = 8;

using NarrowPlane = Radices<16, 8, 4, 2, 12, 10, 15, 14, 9, 6, 7, 5, 3, 13, 11>;
using WidePlane = Radices<32, 16, 8, 27, 25, 24, 20, 18, 12, 10, 9>;
using NarrowPairs = Radices<15, 9, 7, 5, 3, 13, 11>;
using WidePairs = Radices<27, 25, 21, 15, 9, 7, 5, 3, 13, 11>;

// What a kernel is compiled for. One for a cluster also runs alone.
enum class PlaneMode { kAlone, kInCluster, kPaired };

// x / divisor is the high word of x * reciprocal(divisor), for a divisor above 1 and while
// x * divisor fits in 32 bits. A reciprocal of 0 stands for a divisor above every x.
constexpr uint32_t reciprocal(uint32_t divisor) { return 0xffffffffu / divisor + 1; }

// Butterflies are numbered by up to five digits. Any sum of those digits times strides is also a
// sum of these terms times weights, which spares most of the remainders:
//   number % low, number % low / first, number / low, number / low / third, number / low / fourth.
struct Numbering {
  uint32_t low;
  uint32_t over_low, over_first, over_third, over_fourth;  // Reciprocals.
};

// The weights of the terms, modulo 2^32.
using Weighting = std::array<uint32_t, kPlaneTerms>;

struct alignas(16) PlaneStage {
  enum Kind : int { kCopy, kButterfly, kTwiddledButterfly, kRealBins };

  Kind kind;
  int radix;
  int items;  // For each block.
  Numbering numbering;
  // A butterfly's first point in shared memory is in the low half of the sum, and its column of the
  // twiddles in the high half. For kRealBins they are its row, and its first bin.
  Weighting place;
  uint32_t place_per_rank;
  uint32_t jump;   // Between its points, in bytes.
  uint32_t span;   // Between the rows of the twiddles, or between its bins.
  uint32_t cache;  // Where a stage after the first keeps its twiddles in shared memory, in bytes.
  int cached;      // How many.
  const void* twiddles;
};

// Global memory, as the first stage reads it or the last one writes it. It holds complex numbers.
struct PlaneEnd {
  void* data;
  uint32_t outer_stride, tile_stride, rank_stride;
  Weighting offset;
  uint32_t jump;
  Weighting line;  // Which of the tile's planes or columns a butterfly belongs to.
};

// The rows of a real signal are transformed as `points` complex ones.
struct RealRows {
  int points;
  int from_bins;
  uint32_t over_group;  // In shared memory, each group of bins is followed by padding.
  uint32_t padding;
};

// Real rows of odd length are transformed two at a time, as the parts of one complex row. A NaN in
// one reaches the other, so they must be of one plane, whose last row may be left without a
// partner.
struct RowPairs {
  LongDivisor per_plane;  // Above every pair's index if no row is left.
  uint32_t per_tile;
};

template <class T>
struct PlaneFactors {
  T source_sign;                    // On the imaginary parts.
  Complex<T> sink;                  // On each of the two parts.
  Complex<T> bins[kPairsEach + 1];  // From the root of an item's first bin to that of each.
};

// The blocks of a cluster each hold some values of one digit. Its stage, the first or the last,
// reaches all of their shared memory, and they share out its butterflies.
struct Exchange {
  int stage;
  int items;  // In all.
  struct alignas(8) {
    uint32_t rank, offset;
  } points[kMaxPlaneRadix];
};

// A later tile's source, which a block asks the L2 cache for. Sizes are in bytes.
struct Prefetch {
  static constexpr int kStep = 128;

  int tiles_ahead;  // Or 0 for none.
  int count;
  Divisor per_row;
  int64_t pitch;
};

struct PlanePass {
  int stage_count;
  uint32_t last_tile;
  uint32_t
      last_lines;     // Its planes or columns, if they are fewer than the other tiles', or else 0.
  LongDivisor tiles;  // For each outer index, and at least 2.
  PlaneEnd source, sink;
  Prefetch prefetch;
  RealRows real;
  RowPairs pairs;
  union {
    PlaneFactors<float> single;
    PlaneFactors<double> twice;
  };
  PlaneStage stages[kMaxPlaneStages];
  Exchange exchange;
};

}  // namespace jaxplug::gpu_fft
