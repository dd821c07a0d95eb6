#include "xla_plugin/ops/matmul/cuda/cost.h"

#include <algorithm>
#include <cmath>

namespace jaxplug::matmul {
namespace {

// Costs are in clock cycles of one multiprocessor, and fitted to timings of many tilings. A line is
// kRowBytes of one row of an operand.
constexpr double kTensorCyclesPerColumn = 4;  // for one step of a whole tile
constexpr double kStepCycles = 47.2;
constexpr double kNarrowPairStepCycles = 33.4;  // on top, for narrow tiles in clusters of two
constexpr double kLeastStepCycles = 213;
// For the low tiles of two loaders.
constexpr double kLeastLowStepCycles = 287;
constexpr double kLowCyclesPerReceivedLine = 1.81;
// In a small tile, what a column that it lacks of a whole panel still costs.
constexpr double kMissingColumnShare = 0.45;
constexpr double kTileCycles = 1420;
constexpr double kLaunchCycles = 2070;
constexpr double kPlanningCycles = 1400;        // for a first tile that the host has not placed
constexpr double kStoreCyclesPerColumn = 6.05;  // for the last tile, which nothing hides
constexpr double kClusterCycles = 142;
constexpr double kLargeClusterCycles = 136;
constexpr double kMergeCycles = 2500;
constexpr double kMergedBytesPerCycle = 900;
// What one multiprocessor can take in, and what L2 can give to all of them.
constexpr double kCyclesPerReceivedLine = 2.06;
constexpr double kL2LinesPerCycle = 131;
// What either pays on top for a line that straddles two of the cache's.
constexpr double kCyclesPerStraddlingLine = 0.359;
constexpr double kL2LinesPerStraddlingLine = 3.81;
// Fetching draws power, which lowers the clock even when nothing waits for it.
constexpr double kCyclesPerFetchedLine = 0.111;
// Reading each operand once, if they stay in L2 from call to call and if they do not.
constexpr double kCachedBytesPerCycle = 5230;
constexpr double kMemoryBytesPerCycle = 1780;
constexpr double kUnhiddenShare = 0.217;  // of the shorter of that and the work

// The single-tile kernel's own. A row of results is one of a panel.
namespace single {
constexpr double kLeastStepCycles = 160;
// For a step of a panel of FP8, and for the same if two blocks fill each other's gaps.
constexpr double kWideningCycles = 460, kSharedWideningCycles = 320;
constexpr double kCyclesPerReceivedLine = 1.51;
constexpr double kCyclesPerStraddlingLine = 1.28;
constexpr double kL2LinesPerCycle = 43.8;
constexpr double kUnhiddenL2Share = 0.248;
constexpr double kCyclesPerRereadLine = 0.346;  // of a B too large to stay in both halves of L2
constexpr double kLaunchCycles = 2560;
constexpr double kCyclesPerResultRow = 6.93;
constexpr double kMulticastCycles = 430;
constexpr double kSplitCycles = 1150;
constexpr double kCyclesPerAddedRow = 10.2;
constexpr double kLargeSplitCycles = 800;
constexpr double kCrowdedCycles = 2550;     // for each further wave of clusters
constexpr double kWaveCycles = 800;         // and of lone blocks, whose starts overlap only in part
constexpr double kSplitGridFetching = 1.3;  // if a split sum has several tiles both down and across
}  // namespace single

// The share of lines that straddle two of the cache's, if rows are so many bytes apart.
double straddling(int64_t stride) {
  const int64_t bits = stride | kRowBytes;
  return 1 - static_cast<double>(bits & -bits) / kRowBytes;
}

double straddling_in_a(const Problem& p) {
  return straddling(size_of(p.type) * (p.a.transposed ? p.m : p.k));
}

double straddling_in_b(const Problem& p) {
  return straddling(size_of(p.b_type()) * (p.b.transposed ? p.k : p.n));
}

// The time of the work and that of reading each operand once, which overlap in part.
double with_reading(double busy, const Work& work, double copies_of_b) {
  const double bytes = work.count * work.steps * (work.m + work.n) * kRowBytes;
  const double cached = work.count * work.steps * (work.m + copies_of_b * work.n) * kRowBytes;
  const double reading =
      bytes / (cached > kMostCachedBytes ? kMemoryBytesPerCycle : kCachedBytesPerCycle);
  return std::max(busy, reading) + kUnhiddenShare * std::min(busy, reading);
}

// One step of one block, while `active` blocks run.
double step_cycles(const Problem& p, const Tiling& t, double active) {
  const double rows = std::min<double>(t.tile_m, p.m);
  const double columns = t.tile_n;
  const double own_rows = rows / t.cluster_n, own_columns = columns / t.cluster_m;
  const double straddled = own_rows * straddling_in_a(p) + own_columns * straddling_in_b(p);
  const double fetched = own_rows + own_columns + straddled * kL2LinesPerStraddlingLine;

  const double tensor = kTensorCyclesPerColumn * t.tile_n * (rows > kTileM / 2 ? 1 : 0.5);
  const bool is_low = t.loaders() > 1;
  const double least = is_low ? kLeastLowStepCycles : kLeastStepCycles;
  const double missing =
      is_low || t.full_width() <= kTileM ? kMissingColumnShare * (t.full_width() - t.tile_n) : 0;
  const double receiving =
      (rows + columns + missing) * (is_low ? kLowCyclesPerReceivedLine : kCyclesPerReceivedLine);
  return std::max({tensor + kStepCycles, least, receiving + straddled * kCyclesPerStraddlingLine,
                   fetched * active / kL2LinesPerCycle}) +
         fetched * kCyclesPerFetchedLine +
         (cluster_blocks(t) == 2 && t.tile_n != t.full_width() ? kNarrowPairStepCycles : 0);
}

// What nothing hides, before the first step and after the last.
double fixed_cycles(const Problem& p, const Tiling& t) {
  double cycles = kLaunchCycles + kStoreCyclesPerColumn * t.tile_n;
  if (p.batch > 1) cycles += kPlanningCycles;
  if (cluster_blocks(t) > 2) cycles += kLargeClusterCycles;
  if (cluster_blocks(t) > 1) cycles += kClusterCycles;
  if (t.splits == 1) return cycles;
  const double partial_bytes = static_cast<double>(p.batch) * p.m * p.n * t.splits * sizeof(float);
  return cycles + kMergeCycles + partial_bytes / kMergedBytesPerCycle;
}

double single_tile_cycles(const Problem& p, const Tiling& t, int sm_count) {
  const Work work = typical_work(p);
  const double down = std::ceil(work.m / (t.tile_m * t.cluster_m));
  const double across = std::ceil(work.n / (t.tile_n * t.cluster_n));
  const double blocks = work.count * down * across * cluster_blocks(t);
  const double waves = std::ceil(blocks / usable_sms(cluster_blocks(t), sm_count));
  const double rows = std::min<double>(t.tile_m, p.m), panels = t.tile_n / kPanelColumns;

  const double own_rows = rows / t.cluster_n, own_columns = t.tile_n / t.cluster_m;
  const double straddled = own_rows * straddling_in_a(p) + own_columns * straddling_in_b(p);
  const double receiving = (rows + t.tile_n) * single::kCyclesPerReceivedLine +
                           straddled * single::kCyclesPerStraddlingLine;
  // Neighbouring blocks that want a line at the same time fetch it once. A split parts them.
  const auto spared = [&](double readers) { return std::pow(readers, 0.5 / t.splits); };
  const double fetching = (own_rows / spared(across) + own_columns / spared(down)) * blocks /
                          waves / single::kL2LinesPerCycle;
  const bool rereads = down > 1 && 2 * work.steps * work.n * kRowBytes > kMostCachedBytes;
  const double widening = waves > 1 ? single::kSharedWideningCycles : single::kWideningCycles;
  const double tensor = panels * (kTensorCyclesPerColumn / 2 * t.tile_m * p.step_k() / kTileK +
                                  (p.widens_b() ? widening : 0));
  const bool is_split_grid = t.splits > 1 && down > 1 && across > 1 && !p.widens_b();
  const double waiting = fetching * (is_split_grid ? single::kSplitGridFetching : 1);
  const double step = std::max({tensor, single::kLeastStepCycles, receiving, waiting}) +
                      fetching * single::kUnhiddenL2Share +
                      (rereads ? t.tile_n * single::kCyclesPerRereadLine : 0);

  double fixed = single::kLaunchCycles + t.tile_m * panels * single::kCyclesPerResultRow;
  if (t.cluster_size() > 1) fixed += single::kMulticastCycles;
  if (t.splits > 4) fixed += single::kLargeSplitCycles;
  if (t.splits > 1) {
    fixed += single::kSplitCycles + rows * panels * single::kCyclesPerAddedRow +
             (waves - 1) * single::kCrowdedCycles;
  }
  const double starts = t.splits == 1 && !p.widens_b() ? (waves - 1) * single::kWaveCycles : 0;
  return with_reading(waves * std::ceil(work.steps / t.splits) * step + starts, work, 1) + fixed;
}

}  // namespace

Work typical_work(const Problem& p) {
  const double groups = std::max(1, p.groups.count);
  Work work{static_cast<double>(p.result_matrices()), static_cast<double>(p.m),
            static_cast<double>(p.n), std::ceil(p.k / static_cast<double>(p.step_k()))};
  if (p.groups.grouping == Grouping::kRows) {
    work.count *= std::min(groups, work.m);
    work.m /= std::min(groups, work.m);
  } else if (p.groups.grouping == Grouping::kSum) {
    work.steps = work.steps / groups + 0.5;
  }
  return work;
}

bool has_straddling_lines(const Problem& p) {
  return straddling_in_a(p) > 0 || straddling_in_b(p) > 0;
}

int usable_sms(int cluster, int sm_count) {
  return std::max((cluster > 2 ? sm_count * 10 / 11 : sm_count) / cluster, 1) * cluster;
}

double predict_cycles(const Problem& p, const Tiling& t, int sm_count) {
  if (t.single_tile) return single_tile_cycles(p, t, sm_count);
  const Work work = typical_work(p);
  // Where the group sizes decide, the last tile or wave is half full on average. Such a tile takes
  // less than a full one's time, since warpgroups without rows leave the tensor cores alone.
  const auto round_up = [&](double x, double waste) {
    return p.groups.grouping == Grouping::kRows ? std::max(1.0, x + waste) : std::ceil(x);
  };
  const double down = round_up(work.m / (t.tile_m * t.cluster_m), 0.25) * t.cluster_m;
  const double across = std::ceil(work.n / (t.tile_n * t.cluster_n)) * t.cluster_n;
  const double blocks = work.count * t.splits * down * across;
  const double waves = round_up(blocks / usable_sms(cluster_blocks(t), sm_count), 0.5);
  const double tile = std::ceil(work.steps / t.splits) * step_cycles(p, t, blocks / waves);
  // Each half of L2 keeps its own copy of what its multiprocessors read.
  const double copies_of_b = down > t.cluster_m && p.groups.grouping == Grouping::kNone ? 2 : 1;
  return with_reading(waves * (tile + kTileCycles), work, copies_of_b) + fixed_cycles(p, t);
}

}  // namespace jaxplug::matmul
