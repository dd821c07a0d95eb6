// A thread that fills the ring of stages by TMA, alone or by turns with another.
#pragma once

#include "xla_plugin/ops/matmul/kernels/operand.cuh"

namespace jaxplug::matmul {

template <class Shared, class A, class B>
class Loader {
 public:
  // Does all that needs no barrier, while those are set up.
  __device__ Loader(Shared& shared, const Maps& maps, const Parameters& p)
      : shared_(shared),
        maps_(maps),
        loaders_(p.tiling.loaders()),
        tail_width_(p.columns.tail_width) {
    const FirstTile first = p.first_tiles[min(blockIdx.x, kMaxFirstTiles)];
    const Tiling& tiling = p.tiling;
    const int rank = cluster_rank();
    const int x = quotient(rank, tiling.cluster_m), y = rank & (tiling.cluster_m - 1);
    Multicast same_row{tiling.cluster_n, x, 0}, same_column{tiling.cluster_m, y, 0};
#pragma unroll 1
    for (int i = 0; i < tiling.cluster_n; ++i) same_row.mask |= 1 << (i * tiling.cluster_m + y);
    same_column.mask = ((1 << tiling.cluster_m) - 1) << (x * tiling.cluster_m);
    a_ = {same_row, p.m, p.loaded_rows, p.streams_a, p.a_edge, &maps.a_edge};
    b_ = {same_column, p.n, tiling.tile_n, p.streams_b, p.b_edge, &maps.b_edge};

    const Range sum = p.part_of_sum(first.split);
    has_first_ = first.placed;
    first_ = {.row = first.y * tiling.tile_m,
              .column = p.columns.begin(first.x),
              .tail_column = p.columns.tail(first.x),
              .k_begin = sum.begin,
              .steps = ceil_div(sum.size(), Shared::kStepK),
              .last_step_a = &maps.a,
              .last_step_b = &maps.b};
  }

  __device__ void run(int turn) {
    static_assert(kMaxLoaders <= Shared::kStages);
    int step = position_.stage = turn;
    RingPosition<kQueuedTiles> slot;
    for (Tile tile = has_first_ ? first_ : planned(slot); tile.steps != kNoMoreTiles;
         tile = planned(slot)) {
      shared_.tile_empty[slot.stage].arrive();
      slot.advance();
      const int bytes = stage_bytes(tile);
#pragma unroll 1
      for (; step < tile.steps; step += loaders_, advance()) load(tile, step, bytes);
      step -= tile.steps;
    }
    // The block must outlive the last arrivals from the rest of its cluster.
    for (; step < Shared::kStages; step += loaders_, advance()) wait_for_stage();
  }

 private:
  __device__ void advance() { skip_stages(position_, loaders_); }

  __device__ Tile planned(RingPosition<kQueuedTiles> slot) const {
    shared_.tile_full[slot.stage].wait(slot.parity);
    return shared_.tiles[slot.stage];
  }

  __device__ void wait_for_stage() const {
    shared_.stage_empty[position_.stage].wait(position_.parity ^ 1);
  }

  __device__ int stage_bytes(const Tile& tile) const {
    const auto missing = [](Edge edge, int first, unsigned length) {
      return static_cast<unsigned>(edge.first - first) < length ? edge.missing_bytes : 0;
    };
    return (a_.loaded + b_.loaded) * kRowBytes - missing(a_.edge, tile.row, a_.loaded) -
           missing(b_.edge, tile.column, b_.loaded - tail_width_) -
           missing(b_.edge, tile.tail_column, tail_width_);
  }

  __device__ void load(const Tile& tile, int step, int bytes) const {
    auto& stage = shared_.stages[position_.stage];
    Mbarrier& full = shared_.stage_full[position_.stage];
    const int k = tile.k_begin + step * Shared::kStepK;
    const bool last = step == tile.steps - 1;
    wait_for_stage();
    full.arrive_and_expect(bytes);
    const TensorMap* a = last ? tile.last_step_a : &maps_.a;
    const TensorMap* b = last ? tile.last_step_b : &maps_.b;
    const TensorMap* b_tail = b_.loaded < Shared::kTileN ? &maps_.b_tail : b;
    A::load(stage.a, full, a_, {a, tile.row}, {a, tile.row + A::kPanel}, k, tile.a_matrix);
    B::load(stage.b, full, b_, {b, tile.column}, {b_tail, tile.tail_column}, k, tile.b_matrix);
  }

  Shared& shared_;
  const Maps& maps_;
  const int loaders_, tail_width_;
  bool has_first_;
  Tile first_;
  Source a_, b_;
  RingPosition<Shared::kStages> position_;
};

}  // namespace jaxplug::matmul
