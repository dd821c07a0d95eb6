// The constants are a least-squares fit to the times of some thousands of tilings on an H100. Only
// the order of the estimates matters, so they serve other GPUs too.
#include "xla_plugin/ops/fft/cuda/plane_cost.h"

#include <algorithm>
#include <cmath>

#include "xla_plugin/ops/fft/kernels/unrolled.h"

namespace jaxplug::gpu_fft {
namespace {

constexpr int kWarp = 32;
constexpr int kGroupSize = 16;  // The multiprocessors that a cluster may spread over.
constexpr int kSectorBytes = 32, kLineBytes = 128;
constexpr int kReservedBytes = 1 << 10;  // Of shared memory, for each block.

// With a little for padding.
int64_t bytes_per_block(const Planes& planes, const PlaneTiling& tiling) {
  return least_shared_memory(planes, tiling) * 33 / 32 + kReservedBytes;
}

// How the first or the last stage meets global memory.
struct Access {
  Access(const Planes& planes, const PlaneTiling& tiling, const PlaneStep& step, int64_t pitch) {
    const int element = complex_bytes(planes.precision);
    const bool whole_rows = step.down && tiling.width == planes.columns;
    bytes = static_cast<double>(step.points) * element / tiling.cluster;
    run = whole_rows
              ? 8 * kLineBytes
              : element * (step.down ? tiling.width : std::max(1, tiling.width / step.radix));
    misaligned = !whole_rows && (pitch * element % kSectorBytes != 0 || run % kSectorBytes != 0);
  }

  double requests() const { return bytes / std::min(run, kLineBytes); }

  double bytes;  // Of one block.
  int run;       // The bytes that neighbouring threads find side by side.
  bool misaligned;
};

// Of one block.
struct Stages {
  Stages(const Planes& planes, const PlaneTiling& tiling, const std::vector<PlaneStep>& steps,
         bool unrolled) {
    const double slowness = planes.precision == DType::kF64 ? 1.5 : 1;
    const double dispatch = unrolled ? 0.06 : 1;
    for (const PlaneStep& step : steps) {
      const int items = ceil_div(step.items(planes), tiling.cluster);
      const int rounds = ceil_div(items, tiling.threads), warps = ceil_div(items, kWarp);
      const int idle_warps = rounds * tiling.threads / kWarp - warps;
      const bool first = &step == &steps.front(), last = &step == &steps.back();
      const double each =
          slowness *
          (step.kind == PlaneStage::kRealBins ? 260
           : step.kind == PlaneStage::kCopy
               ? 4 * step.radix
               : butterfly_instructions(step.radix, step.kind == PlaneStage::kTwiddledButterfly));
      issue += (warps * each + dispatch * (21 * warps + 60 * idle_warps)) / 4;
      latency += rounds * (520 * dispatch + 1.3 * each + (first ? 370 : 0));
      wavefronts += (first || last ? 1.0 : 2.0) * step.points * complex_bytes(planes.precision) /
                    kLineBytes / tiling.cluster;
    }
    if (tiling.cluster > 1) latency += 1100;
  }

  double issue = 0, latency = 0;  // In cycles.
  double wavefronts = 0;          // Of shared memory, with no bank conflict.
};

}  // namespace

const char* unrolled_kernel(const Runner& gpu, const Planes& planes, const PlaneTiling& tiling) {
  struct Unrolled {
    const char* name;
    PlaneMode mode;
    std::vector<int> codes;
  };
#define ROW(name, mode, ...) {#name, PlaneMode::mode, {__VA_ARGS__}},
  static const auto& kernels = *new std::vector<Unrolled>{JAXPLUG_UNROLLED_PLANES(ROW)};
#undef ROW
  if (!gpu.has_clusters || planes.precision != DType::kF32) return nullptr;
  std::vector<int> codes;
  for (const PlaneStep& step : steps_of(planes, tiling)) {
    codes.push_back(unrolled_code(step.kind, step.radix));
  }
  const auto found = std::ranges::find(kernels, codes, &Unrolled::codes);
  if (found == kernels.end() || (tiling.cluster > 1 && found->mode != PlaneMode::kInCluster))
    return nullptr;
  return found->name;
}

int max_threads(const Planes& planes, const PlaneTiling& tiling) {
  const bool wide = planes.precision == DType::kF64 || planes.paired_rows > 0 || tiling.is_wide();
  return wide ? kMaxPlaneThreads / 2 : kMaxPlaneThreads;
}

Occupancy occupancy(const Runner& gpu, const Planes& planes, const PlaneTiling& tiling) {
  const int total = gpu.shared_memory + kReservedBytes;
  const int by_memory = total / bytes_per_block(planes, tiling);
  const int blocks =
      std::clamp(std::min(by_memory, max_threads(planes, tiling) / tiling.threads), 1, 32);
  return {blocks, total / blocks - kReservedBytes};
}

double butterfly_instructions(int radix, bool twiddled) {
  const double arithmetic = radix == 11 || radix == 13 ? 17
                            : radix % 7 == 0           ? 12
                                                       : 2.6 * std::log2(radix);
  return radix * (4 + arithmetic + (twiddled ? 5.6 : 0));
}

double estimate_time(const Runner& gpu, const Planes& planes, const PlaneTiling& tiling,
                     double conflicts) {
  const std::vector<PlaneStep> steps = steps_of(planes, tiling);
  const Stages stages(planes, tiling, steps, unrolled_kernel(gpu, planes, tiling) != nullptr);
  const Access source(planes, tiling, steps.front(), planes.source_pitch);
  const Access sink(planes, tiling, steps.back(), planes.sink_pitch);
  const bool is_cut = tiling.width < planes.columns, in_cluster = tiling.cluster > 1;

  // Larger clusters leave some multiprocessors of each group unused.
  const double blocks = 1.0 * tiling.cluster * ceil_div(planes.count, tiling.planes) *
                        ceil_div(planes.columns, tiling.width);
  const double each_sm = std::ceil(blocks / (gpu.sm_count * (tiling.cluster > 2 ? 0.91 : 1)));
  const int places =
      occupancy(gpu, planes, tiling).blocks * kGroupSize / tiling.cluster * tiling.cluster;
  const double resident = std::min(each_sm, 1.0 * places / kGroupSize);

  // Loads wait in the L1 cache, which has what shared memory leaves. Short runs cost less where the
  // same block takes their neighbours.
  const bool crowded = resident * bytes_per_block(planes, tiling) > 0.86 * gpu.shared_memory;
  const int scattered = is_cut * ((source.run < kLineBytes) + source.misaligned);
  const double waste = is_cut ? 1 : 0.2;
  const double reads = source.bytes * (1 + waste * (13 + 8 * source.misaligned) / source.run) *
                       (crowded ? 1.13 + 0.22 * scattered : 1);
  const double writes = sink.bytes * (1 + waste * (7.5 + 30 * sink.misaligned) / sink.run);
  const double memory = (reads + writes) / (in_cluster ? 13.8 : 15);

  const double shared = 0.53 * stages.wavefronts * (conflicts + 1.9 * in_cluster) +
                        0.25 * (source.requests() + sink.requests()) + 150;
  const double waves = std::ceil(each_sm / resident);
  const double serial = waves * (stages.latency + 0.86 * stages.issue + 0.05 * memory);
  const double busy = each_sm * std::hypot(1.17 * stages.issue, shared);
  double cycles = std::hypot(busy, blocks / gpu.sm_count * memory, serial);
  // A block's place stays empty until its successor starts, and a cluster's until all of its are.
  if (waves > 1 && resident <= 1) cycles *= in_cluster ? 1.2 : 1.06;
  if (waves > 1 && in_cluster && resident <= 2) cycles *= 1.1;
  if (waves > 1 && in_cluster && (tiling.threads < 96 || tiling.threads > 256)) cycles *= 1.05;
  return 1.45 + (cycles + 0.45 * stages.latency) / 1750;
}

int prefetch_distance(const Runner& gpu, const Planes& planes, const PlaneTiling& tiling) {
  constexpr double kCachedBytes = 32 << 20;
  const int element = complex_bytes(planes.precision);
  if (1.0 * planes.count * planes.rows * planes.columns * element < kCachedBytes) return 0;
  if (planes.unread_rows > 0 && tiling.planes > 1) return 0;
  // It would fetch much of its neighbours' too, which the cache cannot keep until they run.
  const bool misaligned = planes.source_pitch * element % kSectorBytes != 0;
  if (tiling.width < planes.columns && misaligned && tiling.width * element < kLineBytes) return 0;
  return std::max(1, occupancy(gpu, planes, tiling).blocks * gpu.sm_count * 2 / 5 / tiling.cluster);
}

}  // namespace jaxplug::gpu_fft
