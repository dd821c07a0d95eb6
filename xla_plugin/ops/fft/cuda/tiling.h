// Chooses how a block transforms lines of one length: the kernel, its radices and its tile.
#pragma once

#include <compare>
#include <cstdint>
#include <vector>

#include "xla_plugin/core/ceil_div.h"
#include "xla_plugin/core/dtype.h"
#include "xla_plugin/ops/fft/kernels/tile.h"

namespace jaxplug::gpu_fft {

enum class Work { kTransform, kConvolution };

enum class Kernel {
  kTransform,
  kWideTransform,
  kClusterTransform,
  kConvolution,
  kWideConvolution,
  kFixedConvolution,
  kUnpack
};

inline int64_t complex_bytes(DType precision) { return 2 * size_of(precision); }

// Whether n has no prime factor that the kernels lack a butterfly for.
bool is_smooth(int64_t n);

// Whether n is a smooth number times one larger prime, and short enough for a block that way.
bool has_prime_stage(int64_t n, DType precision, int shared_memory);

// The longest line that a block with so much shared memory takes.
int64_t max_line_length(DType precision, int shared_memory);

struct TileRequest {
  Work work;
  DType precision;
  int n;
  bool source_across;  // Whether lines are closer to each other in memory than their points.
  bool sink_across;
  int adjacent_lines;  // How many lines in a row are that close, up to 16.
  int max_lines;       // Fewer lines a block spread a small batch over the GPU.
  int shared_memory;
  bool dense;       // Whether both signals are direct and contiguous.
  int cluster = 1;  // Blocks that share a line.

  auto operator<=>(const TileRequest&) const = default;
};

struct Tiling {
  Kernel kernel;
  Tile tile;
  int threads;
  int shared_memory;
};

// n must be smooth or have a prime stage, or be for a convolution one of convolution_lengths.
// Results are cached.
const Tiling& choose_tiling(const TileRequest& request);

// Lays out a tile with the given radices and number of lines.
Tiling make_tiling(const TileRequest& request, Kernel kernel, const std::vector<int>& radices,
                   int lines);

// How many blocks should share a contiguous line of n points in single precision, or 0 if no
// cluster takes it.
int cluster_size(int64_t n);

struct ConvolutionLength {
  int n;
  double cost;  // Of one transform of a line, in about one instruction each.
};

// The lengths that the convolution kernels take, in rising order.
const std::vector<ConvolutionLength>& convolution_lengths(DType precision);

}  // namespace jaxplug::gpu_fft
