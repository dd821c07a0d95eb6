// How a tile of A or B lies in a stage, how it gets there, and how wgmma reads it.
#pragma once

#include "xla_plugin/ops/matmul/kernels/storage.cuh"

namespace jaxplug::matmul {

inline constexpr int kInstructionK = 16;

template <DType kType>
inline constexpr ElementType kElementType =
    kType == DType::kF16 ? ElementType::kFloat16 : ElementType::kBfloat16;

// The blocks of a cluster that need the same tile of an operand.
struct Multicast {
  int blocks;
  int index;      // of this block among them
  uint16_t mask;  // a bit for the rank of each
};

// What is the same for all of a block's loads of one operand.
struct Source {
  Multicast multicast;
  int size;    // the rows of A, or the columns of B
  int loaded;  // those of a tile
  bool streams;
  Edge edge;
  const TensorMap* edge_map;
};

// The tensor map and the first row or column for a part of a tile.
struct Origin {
  const TensorMap* map;
  int first;
};

// A stage's share of one operand: kExtent rows of A, or columns of B, by kTileK.
// If K is its contiguous axis it is kExtent rows of kTileK values. Otherwise it is a series of
// panels, each kTileK rows of kPanel values. Either way a panel's worth takes kPanelBytes.
template <int kExtent, bool kKContiguous>
struct Operand {
  static constexpr bool kIsKContiguous = kKContiguous;
  static constexpr int kPanel = kPanelColumns;
  static_assert(kPanel == kTileK);
  static constexpr int kSliceBytes = kInstructionK * (kKContiguous ? 2 : kRowBytes);

  __device__ static void load(uint8_t* tile, Mbarrier& full, const Source& source, Origin origin,
                              Origin last_panel, int k, int matrix) {
    // Each block of the multicast loads some of the rows of each panel.
    const Multicast& multicast = source.multicast;
    const int row =
        multicast.index * quotient(kKContiguous ? source.loaded : kTileK, multicast.blocks);
#pragma unroll
    for (int panel = 0; panel < (kKContiguous ? 1 : kExtent / kPanel); ++panel) {
      uint8_t* part = tile + panel * kPanelBytes + row * kRowBytes;
      const bool is_last = !kKContiguous && panel == kExtent / kPanel - 1;
      const int wanted =
          is_last ? last_panel.first : origin.first + (kKContiguous ? row : panel * kPanel);
      const TensorMap* map = wanted == source.edge.first ? source.edge_map
                             : is_last                   ? last_panel.map
                                                         : origin.map;
      // In place of a box beyond the array, any other will do, and is faster.
      const int start = wanted < source.size ? wanted : 0;
      const int x = kKContiguous ? k : start, y = kKContiguous ? start : k + row;
      if (multicast.blocks > 1) {
        tma_load_multicast(part, map, full, multicast.mask, x, y, matrix);
      } else if (source.streams) {
        tma_load_streaming(part, map, full, x, y, matrix);
      } else {
        tma_load(part, map, full, x, y, matrix);
      }
    }
  }

  // The matrix descriptor with which wgmma reads the `slice`th kInstructionK steps of the sum.
  __device__ static uint64_t descriptor(const uint8_t* tile, int slice) {
    return wgmma_operand<kRowBytes>(tile, kKContiguous ? 16 : kPanelBytes) +
           slice * kSliceBytes / 16;
  }
};

}  // namespace jaxplug::matmul
