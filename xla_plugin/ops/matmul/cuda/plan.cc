#include "xla_plugin/ops/matmul/cuda/plan.h"

#include <algorithm>
#include <limits>

#include "xla_plugin/ops/matmul/cuda/cost.h"

namespace jaxplug::matmul {
namespace {

constexpr int kMinStepsPerSplit = 4;
// The heights of the kernels for few rows. The tall ones take no FP8, and need a whole
// multiprocessor.
constexpr int kFewRowsHeights[] = {16, 32, 64, 96, 128}, kMostShortRows = 64;

std::optional<Tiling> forced;

bool fits_one_wave(const Problem& p, const Tiling& t, int sm_count) {
  const int64_t blocks = most_tiles(p, t) * t.cluster_m * t.cluster_n;
  return blocks <= usable_sms(cluster_blocks(t), sm_count);
}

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

// The least height that holds all the rows, or as many as FP8 allows.
int few_rows_height(const Problem& p) {
  const int64_t rows = std::min<int64_t>(p.m, p.scaling ? kMostShortRows : kTileM);
  return *std::ranges::lower_bound(kFewRowsHeights, rows);
}

// Every tile down reads all of B, so there are several only if B is small and they fit one wave.
bool suits_few_rows(const Problem& p, const Tiling& t, int sm_count) {
  constexpr int64_t kMostRereadValues = 4 << 20;
  const bool is_short = t.tile_m <= kMostShortRows;
  if (p.widens_b() || p.m <= t.tile_m) {
    return t.tile_m == few_rows_height(p) &&
           (is_short || (t.splits <= 2 && fits_one_wave(p, t, sm_count)));
  }
  return is_short && p.n * p.k <= kMostRereadValues && fits_one_wave(p, t, sm_count);
}

template <class Visit>
void for_each_few_rows(const Problem& p, int sm_count, Visit visit) {
  const bool is_possible = !p.scaling && p.groups.grouping == Grouping::kNone && !p.a.transposed &&
                           p.batch <= kMaxFewRowsGrid && p.k > 0;
  if (!is_possible && !p.widens_b()) return;
  const int64_t most = std::min<int64_t>(kMaxFewRowsSplits, ceil_div<int64_t>(p.k, kFewRowsStageK));
  for (int rows : kFewRowsHeights) {
    for (int splits = 1; splits <= most; splits *= 2) {
      const Tiling tiling{
          .tile_m = rows, .tile_n = kFewRowsColumns, .splits = splits, .few_rows = true};
      if (suits_few_rows(p, tiling, sm_count)) visit(tiling);
    }
  }
}

}  // namespace

void use_tiling(std::optional<Tiling> tiling) { forced = tiling; }

Tiling choose_tiling(const Problem& problem, int sm_count) {
  if (forced) return *forced;
  Tiling best;
  double least = std::numeric_limits<double>::infinity();
  const auto consider = [&](const Tiling& tiling) {
    const double cycles = predict_cycles(problem, tiling, sm_count);
    if (cycles < least) best = tiling;
    least = std::min(least, cycles);
  };
  for_each_tiled(problem, sm_count, consider);
  for_each_few_rows(problem, sm_count, consider);
  return best;
}

int few_rows_blocks_per_sm(const Problem& problem, const Tiling& tiling, int sm_count) {
  return fits_one_wave(problem, tiling, sm_count) ? 1 : 2;
}

int64_t most_tiles(const Problem& p, const Tiling& tiling) {
  int64_t down = ceil_div<int64_t>(p.m, tiling.tile_m * tiling.cluster_m);
  if (p.groups.grouping == Grouping::kRows) down += std::min<int64_t>(p.groups.count + 1, p.m);
  const int64_t across = ceil_div<int64_t>(p.n, tiling.tile_n * tiling.cluster_n);
  return p.result_matrices() * tiling.splits * down * across;
}

}  // namespace jaxplug::matmul
