#include "xla_plugin/ops/fft/cuda/plane_tiling.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <mutex>
#include <span>
#include <tuple>

namespace jaxplug::gpu_fft {
namespace {

constexpr int kWarp = 32;
constexpr int kMaxCluster = 16;
constexpr int kReservedBytes = 1 << 10;  // Of shared memory, for each block.

using Factors = std::vector<int>;

// Instructions for one butterfly.
double instructions(int radix, bool twiddled) {
  const double arithmetic = radix == 11 || radix == 13 ? 17
                            : radix % 7 == 0           ? 12
                                                       : 2.6 * std::log2(radix);
  return 70 + radix * (4 + arithmetic + (twiddled ? 6.5 : 0));
}

double instructions_per_point(const Factors& factors) {
  double total = 0;
  for (const int& radix : factors) total += instructions(radix, &radix != &factors.back()) / radix;
  return total;
}

void factorize(int n, std::span<const int> radices, size_t stages, Factors& chosen,
               std::vector<Factors>& found) {
  if (n == 1) return found.push_back(chosen);
  if (chosen.size() == stages) return;
  for (int radix : radices) {
    if (n % radix != 0) continue;
    chosen.push_back(radix);
    factorize(n / radix, radices, stages, chosen, found);
    chosen.pop_back();
  }
}

// The few cheapest ways to write n as a product of these radices, in the fewest stages and in one
// more.
std::vector<Factors> factorizations(int n, std::span<const int> radices) {
  std::vector<Factors> kept;
  for (size_t stages = 1, counts = 0; stages <= 5 && counts < 2; ++stages) {
    std::vector<Factors> found;
    Factors chosen;
    factorize(n, radices, stages, chosen, found);
    std::erase_if(found, [&](const Factors& factors) { return factors.size() != stages; });
    std::ranges::stable_sort(found, {}, instructions_per_point);
    found.resize(std::min<size_t>(found.size(), counts == 0 ? 6 : 3));
    kept.insert(kept.end(), found.begin(), found.end());
    counts += !kept.empty();
  }
  return kept;
}

int max_threads(const Planes& planes, const PlaneTiling& tiling) {
  return planes.precision == DType::kF64 || tiling.is_wide() ? kMaxPlaneThreads / 2
                                                             : kMaxPlaneThreads;
}

int64_t count_tiles(const Planes& planes, const PlaneTiling& tiling) {
  return ceil_div(planes.count, tiling.planes) * ceil_div(planes.columns, tiling.width);
}

// The bytes that neighbouring threads of the first or last stage find side by side.
double run_bytes(const Planes& planes, const PlaneTiling& tiling, const PlaneStep& step) {
  const bool whole = tiling.width == planes.columns && step.down;
  const double points = step.down ? tiling.width : std::max(1, tiling.width / step.radix);
  return (whole ? 16 : points) * complex_bytes(planes.precision);
}

double estimate(const Runner& gpu, const Planes& planes, const PlaneTiling& tiling) {
  const std::vector<PlaneStep> steps = steps_of(planes, tiling);
  const double slow = planes.precision == DType::kF64 ? 1.6 : 1;
  double issue = 0, latency = tiling.cluster > 1 ? 3000 : 1800;
  for (const PlaneStep& step : steps) {
    const int items = ceil_div(step.items(planes), tiling.cluster);
    const int rounds = ceil_div(items, tiling.threads), warps = ceil_div(items, kWarp);
    const double each =
        slow * (step.kind == PlaneStage::kCopy
                    ? 70 + 4 * step.radix
                    : instructions(step.radix, step.kind != PlaneStage::kButterfly));
    issue += (warps * each + (rounds * tiling.threads / kWarp - warps) * 50) / 4;
    latency += rounds * (150 + 2 * each + (&step == &steps[0] ? 700 : 0));
  }
  const double blocks = count_tiles(planes, tiling) * tiling.cluster;
  const double each_sm = std::ceil(blocks / gpu.sm_count);
  const double resident = std::min<double>(each_sm, resident_blocks(gpu, planes, tiling));
  double memory = 0;
  for (const PlaneStep* step : {&steps.front(), &steps.back()}) {
    const double bytes = step->points * complex_bytes(planes.precision) / tiling.cluster;
    memory += bytes / 13 * (1 + 8 / run_bytes(planes, tiling, *step));
  }
  const double bytes =
      2.0 * planes.count * planes.rows * planes.columns * complex_bytes(planes.precision);
  if (bytes < 24e6) memory /= 2.5;
  if (tiling.cluster > 1) memory *= 1.1 + 0.005 * tiling.cluster;
  const double serial = (latency + issue * 0.7 + memory * 0.3) / resident;
  const double cycles =
      std::pow(std::pow(issue * 1.15, 4) + std::pow(memory, 4) + std::pow(serial, 4), 0.25);
  return each_sm * cycles / 1750;
}

class Search {
 public:
  Search(const Runner& gpu, const Planes& planes) : gpu_(gpu), planes_(planes) {
    try_radices(NarrowPlane::kValues, false);
    if (planes.precision == DType::kF32) try_radices(WidePlane::kValues, true);
  }

  std::vector<std::pair<double, PlaneTiling>> found;

 private:
  void try_radices(std::span<const int> radices, bool wide) {
    const auto options = [&](bool transforms, int n) {
      return transforms ? factorizations(n, radices) : std::vector<Factors>(1);
    };
    const std::vector<Factors> across = options(planes_.across, planes_.columns);
    for (const Factors& down : options(planes_.down, planes_.rows)) {
      for (const Factors& factors : across) {
        PlaneTiling tiling{down, factors};
        if (tiling.is_wide() == wide) try_orders(tiling);
      }
    }
  }

  void try_orders(PlaneTiling tiling) {
    const int count = tiling.down.size();
    const bool complex = !planes_.is_real();
    const bool short_rows = planes_.across && planes_.down && planes_.columns <= 32;
    for (tiling.leading = 0; tiling.leading <= count; ++tiling.leading) {
      const bool all = tiling.leading == count, none = tiling.leading == 0;
      const bool allowed = complex ? none || all || (planes_.across && tiling.leading == count - 1)
                           : planes_.kind == FftKind::kRealToComplex ? none
                                                                     : all;
      if (!allowed) continue;
      tiling.copies = false;
      if (count + tiling.across.size() + !complex > 1) try_tiles(tiling);
      tiling.copies = true;
      if ((short_rows && (all || !complex)) || (!planes_.across && count == 1 && all))
        try_tiles(tiling);
    }
  }

  void try_tiles(PlaneTiling tiling) {
    const int element = complex_bytes(planes_.precision);
    const int64_t most = gpu_.shared_memory / element * (gpu_.has_clusters ? kMaxCluster : 1);
    if (!planes_.across) {
      for (int width = 1; width < planes_.columns && width * planes_.rows <= most; width *= 2) {
        if (width * element > 256 && width * planes_.rows > 4096) break;
        tiling.width = width;
        try_clusters(tiling);
      }
    }
    const int64_t points = planes_.rows * planes_.columns;
    if (points > most) return;
    tiling.width = planes_.columns;
    for (tiling.planes = 1; tiling.planes == 1 || tiling.planes * points <= 8192;
         tiling.planes *= 2) {
      try_clusters(tiling);
      if (tiling.planes >= planes_.count) break;
    }
  }

  void try_clusters(PlaneTiling tiling) {
    const bool may_share =
        gpu_.has_clusters && planes_.down && !tiling.copies && tiling.planes == 1;
    const int radix = !may_share           ? 1
                      : tiling.leading > 0 ? tiling.down.front()
                                           : tiling.down.back();
    const int64_t points = tiling.planes * planes_.rows * tiling.width;
    for (tiling.cluster = 1; tiling.cluster <= std::min(radix, kMaxCluster); ++tiling.cluster) {
      if (tiling.cluster > 1 && points / tiling.cluster < 1024) return;
      if (radix % tiling.cluster != 0) continue;
      if (!planes_.across && tiling.cluster == 1 && tiling.leading == 0) continue;  // A repeat.
      if (least_shared_memory(planes_, tiling) <= gpu_.shared_memory) try_threads(tiling);
    }
  }

  // So many that some stage takes them a whole number of rounds.
  void try_threads(PlaneTiling tiling) {
    std::vector<int> counts;
    for (const PlaneStep& step : steps_of(planes_, tiling)) {
      const int items = ceil_div(step.items(planes_), tiling.cluster);
      const int fewest = ceil_div(items, max_threads(planes_, tiling));
      for (int rounds : {fewest, fewest + 1, 2 * fewest, 4 * fewest}) {
        tiling.threads = ceil_div(items, rounds * kWarp) * kWarp;
        if (std::ranges::count(counts, tiling.threads) > 0) continue;
        counts.push_back(tiling.threads);
        found.emplace_back(estimate(gpu_, planes_, tiling), tiling);
      }
    }
  }

  const Runner& gpu_;
  const Planes& planes_;
};

std::shared_ptr<const PlanePlan> make_plan(const Runner& gpu, const Planes& planes) {
  constexpr size_t kMaxTrials = 8;
  const auto ranked = rank_tilings(gpu, planes);
  for (const auto& [time, tiling] : std::span(ranked).first(std::min(ranked.size(), kMaxTrials))) {
    if (const auto layout = lay_out(gpu, planes, tiling)) {
      return std::make_shared<PlanePlan>(*layout, time);
    }
  }
  return nullptr;
}

}  // namespace

int resident_blocks(const Runner& gpu, const Planes& planes, const PlaneTiling& tiling) {
  const int64_t bytes = least_shared_memory(planes, tiling) * 33 / 32 + kReservedBytes;
  const int by_memory = (gpu.shared_memory + kReservedBytes) / bytes;
  return std::clamp(std::min(by_memory, max_threads(planes, tiling) / tiling.threads), 1, 32);
}

std::optional<PlaneLayout> lay_out(const Runner& gpu, const Planes& planes,
                                   const PlaneTiling& tiling) {
  const int share = (gpu.shared_memory + kReservedBytes) / resident_blocks(gpu, planes, tiling);
  return lay_out(planes, tiling, share - kReservedBytes);
}

std::vector<std::pair<double, PlaneTiling>> rank_tilings(const Runner& gpu, const Planes& planes) {
  auto found = Search(gpu, planes).found;
  std::ranges::stable_sort(found, {}, &std::pair<double, PlaneTiling>::first);
  return found;
}

std::shared_ptr<const PlanePlan> plan_planes(const Runner& gpu, const Planes& planes) {
  constexpr size_t kMaxPlans = 1024;
  // Offsets within a tile have 32 bits, and a launch has fewer than 2^31 blocks.
  const int64_t pitch = std::max(planes.source_pitch, planes.sink_pitch);
  const int64_t most = gpu.shared_memory / complex_bytes(planes.precision) * kMaxCluster;
  if (planes.rows > most || (planes.across && planes.columns > most / planes.rows)) return nullptr;
  if (pitch > INT32_MAX / planes.rows) return nullptr;

  using Key = std::tuple<Planes, int, int, bool>;
  static std::mutex mutex;
  static auto& cache = *new std::map<Key, std::shared_ptr<const PlanePlan>>;
  const Key key(planes, gpu.shared_memory, gpu.sm_count, gpu.has_clusters);
  const std::lock_guard lock(mutex);
  if (const auto found = cache.find(key); found != cache.end()) return found->second;
  if (cache.size() >= kMaxPlans) cache.clear();
  return cache[key] = make_plan(gpu, planes);
}

}  // namespace jaxplug::gpu_fft
