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
constexpr double kStoreCyclesPerColumn = 6.05;  // for the last tile, which nothing hides
constexpr double kClusterCycles = 142;
constexpr double kLargeClusterCycles = 136;
constexpr double kMergeCycles = 6100;
constexpr double kMergedBytesPerCycle = 840;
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
// The kernel for few rows.
constexpr double kFewRowsLaunchCycles = 3580;
constexpr double kFewRowsLeastStepCycles = 174;
constexpr double kFewRowsCyclesPerRow = 17;
constexpr double kFewRowsClusterCycles = 1150;
constexpr double kFewRowsCrowdedCycles = 1600;  // for each further wave of large clusters

// The share of lines that straddle two of the cache's, if rows are so many bytes apart.
double straddling(int64_t stride) {
  const int64_t bits = stride | kRowBytes;
  return 1 - static_cast<double>(bits & -bits) / kRowBytes;
}

// One step of one block, while `active` blocks run.
double step_cycles(const Problem& p, const Tiling& t, double active) {
  const int size = size_of(p.type);
  const double rows = std::min<double>(t.tile_m, p.m);
  const double columns = t.tile_n;
  const double own_rows = rows / t.cluster_n, own_columns = columns / t.cluster_m;
  const double straddled = own_rows * straddling(size * (p.a.transposed ? p.m : p.k)) +
                           own_columns * straddling(size * (p.b.transposed ? p.k : p.n));
  const double fetched = own_rows + own_columns + straddled * kL2LinesPerStraddlingLine;

  const double width = t.few_rows ? t.tile_m : t.tile_n;
  const double tensor =
      kTensorCyclesPerColumn * width * (!t.few_rows && rows > kTileM / 2 ? 1 : 0.5);
  const bool is_low = !t.few_rows && t.loaders() > 1;
  const double least = t.few_rows ? kFewRowsLeastStepCycles
                       : is_low   ? kLeastLowStepCycles
                                  : kLeastStepCycles;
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
double fixed_cycles(const Problem& p, const Tiling& t, double waves) {
  double cycles = cluster_blocks(t) > 2 ? kLargeClusterCycles : 0;
  if (t.few_rows) {
    return cycles + kFewRowsLaunchCycles + kFewRowsCyclesPerRow * std::min<double>(t.tile_m, p.m) +
           (t.splits > 1 ? kFewRowsClusterCycles : 0) +
           (t.splits > 2 ? kFewRowsCrowdedCycles * (waves - 1) : 0);
  }
  cycles += kLaunchCycles + kStoreCyclesPerColumn * t.tile_n;
  if (cluster_blocks(t) > 1) cycles += kClusterCycles;
  if (t.splits == 1) return cycles;
  const double partial_bytes = static_cast<double>(p.batch) * p.m * p.n * t.splits * sizeof(float);
  return cycles + kMergeCycles + partial_bytes / kMergedBytesPerCycle;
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
  const auto stride = [&](int64_t elements) { return elements * size_of(p.type); };
  return straddling(stride(p.a.transposed ? p.m : p.k) | stride(p.b.transposed ? p.k : p.n)) > 0;
}

int usable_sms(int cluster, int sm_count) {
  return std::max((cluster > 2 ? sm_count * 10 / 11 : sm_count) / cluster, 1) * cluster;
}

double predict_cycles(const Problem& p, const Tiling& t, int sm_count) {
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
  const double busy = waves * (tile + (t.few_rows ? 0 : kTileCycles));

  const double bytes = work.count * work.steps * (work.m + work.n) * kRowBytes;
  // Each half of L2 keeps its own copy of what its multiprocessors read.
  const double copies_of_b = down > t.cluster_m && p.groups.grouping == Grouping::kNone ? 2 : 1;
  const double cached = work.count * work.steps * (work.m + copies_of_b * work.n) * kRowBytes;
  const double reading =
      bytes / (cached > kMostCachedBytes ? kMemoryBytesPerCycle : kCachedBytesPerCycle);
  return std::max(busy, reading) + kUnhiddenShare * std::min(busy, reading) +
         fixed_cycles(p, t, waves);
}

}  // namespace jaxplug::matmul
