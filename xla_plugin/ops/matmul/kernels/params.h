// What the host tells the matrix kernels, and the sizes that both sides rely on.
#pragma once

#include <algorithm>
#include <cstdint>

#include "xla_plugin/core/ceil_div.h"
#include "xla_plugin/core/dtype.h"

namespace jaxplug::matmul {

// A block computes kTileM x tile_n results at a time, kTileK steps of the sum per stage.
inline constexpr int kTileM = 128;
inline constexpr int kTileK = 64;
inline constexpr int kScaledTileK = 128;  // the same, for FP8
// A kernel is built for tiles of a whole number of panels. From kLeastNarrowWidth up it also takes
// the narrower ones, by multiples of kWidthUnit, that have as many panels.
inline constexpr int kPanelColumns = 64;
inline constexpr int kWidthUnit = 16;
inline constexpr int kLeastNarrowWidth = 80;
// Every box that TMA moves has rows of this length, which is also the swizzle.
inline constexpr int kRowBytes = 128;
inline constexpr int kPanelBytes = kPanelColumns * kRowBytes;
// Each warp stores its own rows.
inline constexpr int kWarpRows = 16;
inline constexpr int kWarpgroupThreads = 128;
inline constexpr int kThreads = 3 * kWarpgroupThreads;
inline constexpr int kMaxLoaders = 2;
inline constexpr int kSharedBytes = 227 * 1024;
// Patched tensor maps a block: two a tile, for more tiles than can be unfinished at once.
inline constexpr int kPatchesPerBlock = 16;

enum class Activation : int32_t { kNone, kRelu, kGelu, kSilu };

enum class Grouping : int32_t {
  kNone,
  kRows,  // each group of A's rows meets its own B
  kSum,   // each group of the summed axis gives its own result
};

inline constexpr int kMaxBatchAxes = 4;

// Which of an operand's entries each example of the batch reads. By default all read the first.
struct Broadcast {
  int32_t axes = 0;
  // The last batch axis comes first. A shared axis has stride 0.
  int32_t extents[kMaxBatchAxes] = {};
  int32_t strides[kMaxBatchAxes] = {};

  constexpr int32_t entry(uint32_t example) const {
    int32_t index = 0;
    for (int axis = 0; example != 0 && axis < axes; example /= extents[axis++]) {
      index += example % extents[axis] * strides[axis];
    }
    return index;
  }
};

// What happens to the sums on their way to memory.
struct Epilogue {
  const void* bias = nullptr;  // n values
  DType bias_type = DType::kF32;
  Broadcast bias_batch;
  Activation activation = Activation::kNone;
  DType type = DType::kF32;
  bool accumulate = false;  // add to the result instead of replacing it
};

struct Groups {
  Grouping grouping = Grouping::kNone;
  int32_t count = 0;  // the matrices in B, or in the result
  const int32_t* sizes = nullptr;
  int32_t size_count = 0;
  Broadcast sizes_batch;
  const int32_t* offset = nullptr;  // the index in `sizes` of the first of the `count` groups
  Broadcast offset_batch;
};

struct Range {
  int begin, end;

  constexpr int size() const { return end - begin; }
};

// A tile's column and row among those of a product.
struct Place {
  int x, y;
};

// How the work is cut up. It affects speed and the order of summation, nothing else.
struct Tiling {
  int32_t tile_m = kTileM;  // or half that, which leaves a warpgroup idle but makes more tiles
  int32_t tile_n = 256;
  int32_t cluster_m = 1;  // blocks that share a tile of B, a power of two
  int32_t cluster_n = 1;  // blocks that share a tile of A, likewise
  int32_t band = 8;       // clusters go down this many rows of tiles before the next column
  int32_t splits = 1;     // parts of the summed axis, each with a result of its own
  // For the kernel of that name, whose tiles have other heights, and one or two panels. It has no
  // bands, and splits the sum among the blocks of a cluster, which then share nothing.
  bool single_tile = false;

  // The blocks that share loads.
  constexpr int cluster_size() const { return cluster_m * cluster_n; }

  // The width that the kernel is built for.
  constexpr int full_width() const { return ceil_div(tile_n, kPanelColumns) * kPanelColumns; }

  // How many threads take turns at loading the steps. One takes over 300 cycles for each, which
  // only a low tile notices, and with two the first stage comes later.
  constexpr int loaders() const { return tile_m < kTileM ? kMaxLoaders : 1; }

  constexpr int tail_width() const { return tile_n - full_width() + kPanelColumns; }

  // Where block `rank` works when its cluster takes tile `index` of `down` by `across`.
  // Tiles are numbered down the columns of a band, so that those in progress form a compact area
  // and share their operands in L2. Every other band runs backwards, to begin with warm columns.
  constexpr Place place(unsigned index, unsigned down, unsigned across, int rank) const {
    const unsigned number = index / (band * across), within = index % (band * across);
    const unsigned height = std::min<unsigned>(band, down - number * band);
    const int y = number * band + within % height;
    const int x = number % 2 ? across - 1 - within / height : within / height;
    return {x * cluster_n + rank / cluster_m, y * cluster_m + rank % cluster_m};
  }
};

// Where tile x lies. Its last panel, the tail, need not follow the others. Lines that straddle two
// of the cache's are slow to load, so the tails of narrow tiles may be gathered at the end.
struct Columns {
  int32_t stride, first_tail, tail_stride;
  int32_t tail_width;

  constexpr int begin(int x) const { return x * stride; }
  constexpr int tail(int x) const { return first_tail + x * tail_stride; }
};

// TMA is slow to fill a box with zeros beyond the array, and no wanted result depends on them. So
// the box that would cross the end of A's rows, or of B's columns, is cut short.
struct Edge {
  int32_t first = -1;         // its first row or column, if there is such a box
  int32_t missing_bytes = 0;  // from each stage
};

// Each is over (contiguous axis, rows, matrices). The host and the device name the type apart.
template <class Map>
struct TensorMaps {
  Map a, b, result;
  // With boxes that end where a narrow tile does. Their rows take kRowBytes in shared memory still.
  Map b_tail, result_tail;
  Map a_edge, b_edge;  // likewise, with the box that Edge describes
};

// Nothing hides the time until a block's first load, and the planner's divisions take a
// microsecond. So for a single dense product the host places each block's first tile.
struct alignas(4) FirstTile {
  uint8_t x, y, split;
  bool placed;
};

inline constexpr int kMaxFirstTiles = 132;  // so few that a byte holds each of their numbers

// What the first tile needs comes first, to share lines of the constant cache.
struct Parameters {
  int32_t batch, m, n, k;
  Tiling tiling;
  Columns columns;
  Edge a_edge, b_edge;
  int32_t tiles_across;       // counting a cluster's as one
  int32_t split_length;       // of each part of the summed axis
  int32_t loaded_rows;        // of each tile of A: fewer than tile_m if A has no more
  bool streams_a, streams_b;  // whether to keep them out of L2
  Groups groups;
  Epilogue epilogue;
  Broadcast a_batch, b_batch;
  void* patches;  // kPatchesPerBlock tensor maps a block, if there are groups
  FirstTile first_tiles[kMaxFirstTiles + 1];  // the last, never placed, is for all further blocks

  constexpr Range part_of_sum(int split) const {
    const int begin = std::min(split * split_length, k);
    return {begin, begin + std::min(split_length, k - begin)};
  }
};

// One FP8 operand's scales. A line is a row of A or a column of B, and a step is kScaledTileK long.
struct Scales {
  const float* data = nullptr;
  int32_t line_shift = 0, step_shift = 0;     // the logarithms of how many share a scale
  uint32_t line_stride = 0, step_stride = 0;  // between blocks
  int64_t matrix_stride = 0;
};

struct Scaling {
  DType a_type, b_type;
  Scales a, b;
  const float* columns = nullptr;  // if B has one scale for each whole column; `b` is then unused
};

// The blocks of a cluster that lie in one row, or in one column, and so share an operand.
struct alignas(4) ClusterAxis {
  uint8_t blocks, rank_stride;
  uint16_t first_mask;  // a bit for the rank of each, for those that include the first block
};

// For the single-tile kernel. What the first load needs comes first, in one line of the constant
// cache.
struct SingleTileParameters {
  int32_t last_row, last_column;  // at which a tile or a panel can begin, and lie in the array
  int32_t steps, split_steps;     // of the whole sum, and of each part
  int32_t panels;
  int32_t stages;
  uint32_t stage_bytes;
  int32_t rows;  // of a tile
  ClusterAxis across, down;
  uint8_t loaded_rows;  // fewer if A has no more
  uint8_t split_shift;  // the logarithm of the number of parts
  uint8_t sharers;      // the blocks that share loads
  bool goes_down;       // whether blockIdx.x counts the rows of tiles
  bool streams_b;
  bool rounds_early;  // whether the sums go through shared memory as 16-bit values
  int32_t m, n;
  void* result;
  Epilogue epilogue;
  Broadcast a_batch, b_batch;
  DType b_type;
  Scales b_scales;  // if it is FP8
};

inline constexpr int kMaxSingleTileRows = 192, kMaxWideningRows = 64;  // the second if B is FP8
inline constexpr int kMaxSingleTilePanels = 2;
inline constexpr int kMaxSingleTileThreads = 4 * kWarpgroupThreads;
inline constexpr int kMaxSingleTileStages = 8;
inline constexpr int kSingleTileBarrierBytes = 1024;
inline constexpr int kMaxSingleTileGrid = 65535;  // tiles down, and examples

// A transposed A comes in whole panels.
constexpr int single_tile_row_unit(bool transposed) {
  return transposed ? kPanelColumns : kWarpRows;
}

// For the kernel that adds up the parts of a split sum.
struct MergeParameters {
  const float* parts;  // (splits, batch, m, n)
  void* result;
  int32_t splits, batch, m, n;
  Epilogue epilogue;
};

inline constexpr int kMergeThreads = 256;
inline constexpr int kMergeWidth = 4;  // results a thread

}  // namespace jaxplug::matmul
