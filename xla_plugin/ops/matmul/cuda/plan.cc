#include "xla_plugin/ops/matmul/cuda/plan.h"

#include <algorithm>
#include <limits>
#include <memory>
#include <tuple>

#include "xla_plugin/core/once_map.h"
#include "xla_plugin/ops/matmul/cuda/cost.h"

namespace jaxplug::matmul {
namespace {

constexpr int kMinStepsPerSplit = 4;
constexpr int kMostClusterBlocks = 8;
// Two blocks of the single-tile kernel fit a multiprocessor if they have one panel and so few rows.
constexpr int kMostSharingRows = 64;

std::optional<Tiling> forced;

// Whether there is a kernel for tiles of this shape.
bool has_kernel(const Problem& p, const Tiling& t) {
  if (p.a.transposed && t.tile_m != kTileM) return false;
  // Each block of a cluster loads whole swizzle patterns.
  if (p.b.transposed && t.tile_n % (8 * t.cluster_m) != 0) return false;
  if (p.scaling) return t.tile_n == 128 || (t.tile_n == 256 && !p.has_column_scales());
  // The tensor maps of a narrow tile's tail are not cut off at a group's edge.
  return t.tile_n == t.full_width() ||
         (p.groups.grouping == Grouping::kNone && t.tile_n >= kLeastNarrowWidth);
}

// Leaves out the tilings that the model flatters.
bool is_promising(const Problem& p, const Work& work, const Tiling& t, int sm_count) {
  // The single-tile kernel is faster than low tiles, but takes no groups.
  if (t.tile_m < kTileM && p.groups.grouping == Grouping::kNone) return false;
  if (t.cluster_m > 1 && work.m <= t.tile_m * t.cluster_m / 2) return false;
  // Multicast is slower than plain loads when many clusters want the same lines at once, as they do
  // of a short A.
  if (t.cluster_m == 1 && t.cluster_n > 1 && work.m <= work.n) return false;
  const bool is_low_square = t.tile_m < kTileM && t.cluster_m == t.cluster_n;
  if (cluster_blocks(t) > 2 && !is_low_square && !has_straddling_lines(p)) return false;
  // Low tiles one above another read B more often than a tall one, unless they pair up, which is
  // no faster than that tile.
  if (t.tile_m < kTileM && work.m > t.tile_m) {
    const bool is_pair = t.cluster_m == 2 && t.cluster_n == 1 && !has_straddling_lines(p);
    if (is_pair || work.steps * work.n * kRowBytes > kMostCachedBytes) return false;
  }
  // With FP8, a warpgroup that works alone leaves the tensor cores idle half the time.
  if (p.scaling && t.tile_m != kTileM) return false;
  return (t.tile_m == kTileM && cluster_blocks(t) <= 2) || fits_one_wave(p, t, sm_count);
}

// As many parts as keep idle multiprocessors busy, and fit the scratch.
int most_splits(const Problem& p, const Tiling& t, int sm_count) {
  const bool is_plain = t.tile_m == kTileM && t.tile_n == t.full_width() && cluster_blocks(t) == 1;
  if (p.groups.grouping != Grouping::kNone || !is_plain) return 1;
  const int64_t steps = ceil_div<int64_t>(p.k, p.step_k());
  const int64_t splits = std::min({sm_count / most_tiles(p, t), steps / kMinStepsPerSplit,
                                   p.scratch_bytes / (p.batch * p.m * p.n * size_of(DType::kF32))});
  return splits > 1 ? ceil_div(steps, ceil_div(steps, splits)) : 1;
}

// Low bands are faster for narrow tiles, and for groups, whose half-empty tiles they spread out.
int band_height(const Problem& p, const Tiling& t) {
  const bool is_uneven = p.groups.grouping == Grouping::kRows || t.tile_n != t.full_width();
  return is_uneven && cluster_blocks(t) == 1 ? 4 : 16 / t.cluster_m;
}

template <class Visit>
void for_each_tiled(const Problem& p, int sm_count, Visit visit) {
  if (p.widens_b()) return;
  const Work work = typical_work(p);
  for (int tile_n = 256; tile_n >= kPanelColumns; tile_n -= kWidthUnit) {
    for (int tile_m : {kTileM, kTileM / 2}) {
      for (auto [cluster_m, cluster_n] : {std::pair{1, 1}, {2, 1}, {1, 2}, {2, 2}, {4, 1}}) {
        Tiling tiling{tile_m, tile_n, cluster_m, cluster_n};
        tiling.band = band_height(p, tiling);
        if (!has_kernel(p, tiling) || !is_promising(p, work, tiling, sm_count)) continue;
        visit(tiling);
        tiling.splits = most_splits(p, tiling, sm_count);
        if (tiling.splits > 1) visit(tiling);
      }
    }
  }
}

// Likewise for the single-tile kernel.
bool suits_single_tile(const Problem& p, const Tiling& t, int sm_count) {
  const int64_t down = ceil_div<int64_t>(p.m, t.tile_m), across = ceil_div<int64_t>(p.n, t.tile_n);
  if (t.cluster_m > down || t.cluster_n > across) return false;
  if (t.splits > 1 && t.splits * 2 * kTileK > p.k) return false;
  // A cluster that splits the sum shares no line, which is slow unless each half of L2 holds all.
  const bool is_large = 2.0 * (p.m + p.n) * p.k * size_of(p.type) > kMostCachedBytes;
  if (t.splits > 1 && down > 1 && across > 1 && is_large && !p.widens_b()) return false;
  if (t.cluster_size() > 1) {
    // Multicast pays only for the lines that are slow to fetch.
    return has_straddling_lines(p) && t.splits == 1 && fits_one_wave(p, t, sm_count);
  }
  if (fits_one_wave(p, t, sm_count)) return true;
  // Every tile down reads all of B, so there are several only if there is no other kernel.
  return t.tile_n == kPanelColumns && t.tile_m <= kMostSharingRows &&
         (down == 1 || (p.widens_b() && t.tile_m == kMaxWideningRows));
}

template <class Visit>
void for_each_single_tile(const Problem& p, int sm_count, Visit visit) {
  if (p.groups.grouping != Grouping::kNone || (p.scaling && !p.widens_b())) return;
  if (p.batch > kMaxSingleTileGrid || p.k == 0) return;
  const int unit = single_tile_row_unit(p.a.transposed);
  const int most_rows = p.widens_b() ? kMaxWideningRows : kMaxSingleTileRows;
  for (int rows = unit; rows <= most_rows && rows - unit < p.m; rows += unit) {
    for (int panels = 1; panels <= kMaxSingleTilePanels; ++panels) {
      Tiling tiling{.tile_m = rows, .tile_n = panels * kPanelColumns, .single_tile = true};
      for (auto cluster : {std::pair{1, 1}, {2, 1}, {2, 2}, {4, 1}, {1, 4}, {4, 2}, {2, 4}}) {
        std::tie(tiling.cluster_m, tiling.cluster_n) = cluster;
        for (tiling.splits = 1; cluster_blocks(tiling) <= kMostClusterBlocks; tiling.splits *= 2) {
          if (suits_single_tile(p, tiling, sm_count)) visit(tiling);
        }
      }
    }
  }
}

Tiling fastest(const Problem& problem, int sm_count) {
  Tiling best;
  double least = std::numeric_limits<double>::infinity();
  const auto consider = [&](const Tiling& tiling) {
    const double cycles = predict_cycles(problem, tiling, sm_count);
    if (cycles < least) best = tiling;
    least = std::min(least, cycles);
  };
  for_each_tiled(problem, sm_count, consider);
  for_each_single_tile(problem, sm_count, consider);
  return best;
}

// Everything that the search and the cost model read.
auto all_that_matters(const Problem& p, int sm_count) {
  return std::tuple(p.m, p.n, p.k, p.batch, p.type, p.b_type(), p.a.transposed, p.b.transposed,
                    p.has_column_scales(), p.groups.grouping, p.groups.count, p.scratch_bytes,
                    sm_count);
}

// Whether an operand is read only once, and is too large to stay in L2 for a later call. Each of
// its elements meets `uses` rows or columns of the other operand.
bool is_streamed(int64_t bytes, int64_t uses, int tile_extent) {
  constexpr int64_t kL2Bytes = 50 << 20;
  return uses <= tile_extent && bytes > kL2Bytes;
}

}  // namespace

void use_tiling(std::optional<Tiling> tiling) { forced = tiling; }

Tiling choose_tiling(const Problem& problem, int sm_count) {
  if (forced) return *forced;
  // The search takes longer than a small product.
  const auto key = all_that_matters(problem, sm_count);
  static auto& chosen = *new OnceMap<std::remove_const_t<decltype(key)>, Tiling>;
  return chosen.get(key, [&] { return std::make_unique<Tiling>(fastest(problem, sm_count)); });
}

bool fits_one_wave(const Problem& p, const Tiling& t, int sm_count) {
  const int64_t blocks = most_tiles(p, t) * t.cluster_size();
  return blocks <= usable_sms(cluster_blocks(t), sm_count);
}

bool streams_a(const Problem& p, const Tiling& tiling) {
  return is_streamed(p.a.entries * p.m * p.k * size_of(p.type), p.batch / p.a.entries * p.n,
                     tiling.tile_n);
}

bool streams_b(const Problem& p, const Tiling& tiling) {
  return is_streamed(p.b_matrices() * p.k * p.n * size_of(p.b_type()),
                     p.batch * p.m / std::max<int64_t>(p.b_matrices(), 1), tiling.tile_m);
}

int64_t most_tiles(const Problem& p, const Tiling& tiling) {
  int64_t down = ceil_div<int64_t>(p.m, tiling.tile_m * tiling.cluster_m);
  if (p.groups.grouping == Grouping::kRows) down += std::min<int64_t>(p.groups.count + 1, p.m);
  const int64_t across = ceil_div<int64_t>(p.n, tiling.tile_n * tiling.cluster_n);
  return p.result_matrices() * tiling.splits * down * across;
}

}  // namespace jaxplug::matmul
