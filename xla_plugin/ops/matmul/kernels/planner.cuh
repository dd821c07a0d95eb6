// The warp that decides which tiles a block computes. It alone knows about batches and groups, and
// it runs ahead, so that its divisions and tensor map patches delay nobody.
#pragma once

#include "xla_plugin/ops/matmul/kernels/elements.cuh"
#include "xla_plugin/ops/matmul/kernels/storage.cuh"

namespace jaxplug::matmul {

// Turns group sizes into consecutive ranges inside [0, limit), whatever the sizes are.
class GroupReader {
 public:
  __device__ GroupReader(const Groups& groups, int example, int limit)
      : sizes_(groups.sizes + int64_t{groups.sizes_batch.entry(example)} * groups.size_count),
        count_(groups.size_count),
        limit_(limit) {
    const int offset = groups.offset[groups.offset_batch.entry(example)];
    index_ = min(offset, 0);
    while (index_ < min(offset, count_)) next();
  }

  // Where the next group begins.
  __device__ int position() const { return position_; }

  // A group that has no entry in the sizes is empty.
  __device__ Range next() {
    const int begin = position_;
    if (0 <= index_ && index_ < count_) {
      const int lane = index_ % kWarpSize;
      if (lane == 0 && index_ + lane_index() < count_) fetched_ = sizes_[index_ + lane_index()];
      position_ += min(max(__shfl_sync(~0u, fetched_, lane), 0), limit_ - begin);
    }
    ++index_;
    return {begin, position_};
  }

 private:
  const int32_t* sizes_;
  int count_, limit_, index_;
  int position_ = 0;
  int fetched_ = 0;  // each lane holds one of the next sizes
};

template <class Shared>
class Planner {
 public:
  __device__ Planner(Shared& shared, const Maps& maps, const Parameters& parameters)
      : shared_(shared), maps_(maps), p_(parameters), next_(cluster_index()) {}

  __device__ void run() {
    if (p_.groups.grouping == Grouping::kNone) {
      plan_dense();
    } else {
      for (int example = 0; example < p_.batch; ++example) plan_groups(example);
    }
    wait_for_slot();
    publish({.steps = kNoMoreTiles});
  }

 private:
  // One product of a dense matrix or a group.
  struct Product {
    Range rows, sum;
    int example, b_matrix, result_matrix;
  };

  __device__ int tiles_down(Range rows) const {
    const int height = p_.tiling.tile_m * p_.tiling.cluster_m;
    return quotient(rows.size() + height - 1, height);
  }

  __device__ void plan_dense() {
    const Range rows{0, p_.m};
    const unsigned tiles = tiles_down(rows) * p_.tiles_across;
    const unsigned total = tiles * p_.batch * p_.tiling.splits;
    for (; next_ < total; next_ += cluster_count()) {
      int matrix = 0, split = 0;
      if (next_ >= tiles) {  // The whole block waits for its first tile, so that skips divisions.
        matrix = next_ / tiles;
        split = matrix / p_.batch;
      }
      const int example = matrix - split * p_.batch;
      plan_tile({rows, p_.part_of_sum(split), example, p_.b_batch.entry(example), matrix},
                next_ - matrix * tiles, next_ + cluster_count() >= total);
    }
  }

  __device__ void plan_groups(int example) {
    const int count = p_.groups.count;
    const bool by_rows = p_.groups.grouping == Grouping::kRows;
    const int b_example = p_.b_batch.entry(example);
    GroupReader reader(p_.groups, example, by_rows ? p_.m : p_.k);
    // The rows before the first group and after the last are products of no terms: zeros.
    for (int group = by_rows ? -1 : 0; group < count + by_rows; ++group) {
      Product product{.example = example, .result_matrix = example};
      if (group == -1) {
        product.rows = {0, reader.position()};
      } else if (group == count) {
        product.rows = {reader.position(), p_.m};
      } else if (by_rows) {
        product = {reader.next(), {0, p_.k}, example, b_example * count + group, example};
      } else {
        product = {{0, p_.m}, reader.next(), example, b_example, example * count + group};
      }
      const unsigned tiles = tiles_down(product.rows) * p_.tiles_across;
      for (; next_ < tiles; next_ += cluster_count()) plan_tile(product, next_, false);
      next_ -= tiles;
    }
  }

  __device__ void plan_tile(const Product& product, unsigned index, bool is_last) {
    const Place place =
        p_.tiling.place(index, tiles_down(product.rows), p_.tiles_across, cluster_rank());
    const int row = product.rows.begin + place.y * p_.tiling.tile_m;
    const int column = p_.columns.begin(place.x), tile_end = min(row + p_.tiling.tile_m, p_.m);
    Tile tile{.row = row,
              .column = column,
              .tail_column = p_.columns.tail(place.x),
              .row_end = column < p_.n ? min(product.rows.end, tile_end) : 0,
              .k_begin = product.sum.begin,
              .steps = ceil_div(product.sum.size(), Shared::kStepK),
              .a_matrix = p_.a_batch.entry(product.example),
              .b_matrix = product.b_matrix,
              .result_matrix = product.result_matrix,
              .is_last = is_last,
              .last_step_a = &maps_.a,
              .last_step_b = &maps_.b,
              .result_map = &maps_.result};
    wait_for_slot();
    // Reading the next group's rows is harmless. Writing them, or summing over them, is not.
    if (product.rows.end < tile_end) {
      tile.result_map = patch(maps_.result, product.rows.end);
    }
    if (product.sum.size() % Shared::kStepK != 0 && product.sum.end < p_.k) {
      tile.last_step_a = patch(maps_.a, product.sum.end);
      tile.last_step_b = patch(maps_.b, product.sum.end);
    }
    if (p_.epilogue.bias) fetch_bias(product.example, tile);
    publish(tile);
  }

  // A copy of `map` that ends after `rows` rows.
  __device__ const TensorMap* patch(const TensorMap& map, int rows) {
    TensorMap* patched = static_cast<TensorMap*>(p_.patches) + blockIdx.x * kPatchesPerBlock +
                         patches_++ % kPatchesPerBlock;
    if (lane_index() == 0) {
      copy_descriptor(shared_.draft, &map);
      set_extent<1>(shared_.draft, rows);
    }
    publish_descriptor(patched, shared_.draft);
    return patched;
  }

  __device__ void fetch_bias(int example, const Tile& tile) {
    const Epilogue& epilogue = p_.epilogue;
    const int64_t start = int64_t{epilogue.bias_batch.entry(example)} * p_.n;
    constexpr int kPairs = Shared::kTileN / 2 / kWarpSize;
    float2 pairs[kPairs];
    // With no branch between them the loads overlap. Columns past the last are never stored.
    const auto fetch = [&](DType type) {
#pragma unroll
      for (int i = 0; i < kPairs; ++i) {
        const int panel = i == kPairs - 1 ? tile.tail_column : tile.column + i * kPanelColumns;
        const int column = min(panel + 2 * lane_index(), p_.n - 2);
        pairs[i] = load_pair(type, epilogue.bias, start + column);
      }
    };
    const DType type = epilogue.bias_type;
    if (type == DType::kF32) {
      fetch(DType::kF32);
    } else {
      fetch(type == DType::kF16 ? DType::kF16 : DType::kBF16);
    }
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      shared_.bias[slot_.stage][i * kWarpSize + lane_index()] = pairs[i];
    }
  }

  __device__ void wait_for_slot() { shared_.tile_empty[slot_.stage].wait(slot_.parity ^ 1); }

  __device__ void publish(const Tile& tile) {
    if (lane_index() == 0) shared_.tiles[slot_.stage] = tile;
    shared_.tile_full[slot_.stage].arrive();
    slot_.advance();
  }

  Shared& shared_;
  const Maps& maps_;
  const Parameters& p_;
  unsigned next_;  // this cluster's next tile; clusters take tiles in turn
  unsigned patches_ = 0;
  RingPosition<kQueuedTiles> slot_;
};

}  // namespace jaxplug::matmul
