// A thread that loads for a block of the single-tile kernel: all of A, or a panel of B.
#pragma once

#include "xla_plugin/ops/matmul/kernels/single_tile_block.cuh"

namespace jaxplug::matmul {

// A lone thread takes tens of cycles over each branch, and a small tile's step is only a few
// hundred. So there are several loaders, and they decide all they can before their loops.
template <bool kLoadsA, bool kKContiguous, int kStepK>
class SingleTileLoader {
 public:
  __device__ SingleTileLoader(const SingleTileBlock& block, const TensorMap& map, int panel = 0)
      : block_(block),
        p_(block.p),
        map_(map),
        first_stage_(kLoadsA ? block.a() : block.b(panel)),
        origin_(kLoadsA ? block.rows().first : block.columns(panel).first),
        matrix_((kLoadsA ? p_.a_batch : p_.b_batch).entry(blockIdx.z)),
        steps_(block.steps()) {}

  __device__ void run() const {
    if ((kLoadsA ? p_.across : p_.down).blocks > 1) return run_by_turns();
    if (!kLoadsA && p_.streams_b) {
      each_box([&](uint8_t* box, Mbarrier& full, int, int x, int y) {
        tma_load_streaming(box, &map_, full, x, y, matrix_);
      });
    } else {
      each_box([&](uint8_t* box, Mbarrier& full, int, int x, int y) {
        tma_load(box, &map_, full, x, y, matrix_);
      });
    }
  }

 private:
  // The blocks that share the operand take turns at loading a step for all of them.
  __device__ void run_by_turns() const {
    const ClusterAxis along = kLoadsA ? p_.across : p_.down;
    const auto [x, y] = block_.place();
    const int last_turn = along.blocks - 1, turn = (kLoadsA ? x : y) & last_turn;
    const uint16_t mask = along.first_mask << (cluster_rank() - turn * along.rank_stride);
    each_box([&](uint8_t* box, Mbarrier& full, int step, int x, int y) {
      if ((step & last_turn) == turn) tma_load_multicast(box, &map_, full, mask, x, y, matrix_);
    });
  }

  template <class Load>
  __device__ void each_box(Load load) const {
    constexpr int kBoxesDeep = kLoadsA ? kStepK / kTileK : 1;
    constexpr int kMostBoxesWide = kLoadsA ? kMaxSingleTileRows / kPanelColumns : 1;
    const int bytes = kLoadsA ? kBoxesDeep * p_.loaded_rows * kRowBytes : kPanelBytes;
    DynamicRingPosition position;
#pragma unroll 1
    for (int step = steps_.begin; step < steps_.end; ++step, position.advance(p_.stages)) {
      uint8_t* stage = first_stage_ + position.stage * p_.stage_bytes;
      Mbarrier& full = block_.barriers.full[position.stage];
      const int k = step * kStepK;
      block_.barriers.empty[position.stage].wait(position.parity ^ 1);
      full.arrive_and_expect(bytes);
      if constexpr (kKContiguous) {
#pragma unroll
        for (int box = 0; box < kBoxesDeep; ++box) {
          load(stage + box * p_.rows * kRowBytes, full, step, k + box * kTileK, origin_);
        }
      } else {
#pragma unroll
        for (int box = 0; box < kMostBoxesWide; ++box) {
          if (box > 0 && box * kPanelColumns >= p_.rows) break;
          load(stage + box * kPanelBytes, full, step, origin_ + box * kPanelColumns, k);
        }
      }
    }
  }

  const SingleTileBlock& block_;
  const SingleTileParameters& p_;
  const TensorMap& map_;
  uint8_t* const first_stage_;
  const int origin_, matrix_;
  const Range steps_;
};

}  // namespace jaxplug::matmul
