#include "xla_plugin/ops/fft/cuda/plane_tiling.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <span>
#include <tuple>

#include "xla_plugin/ops/fft/cuda/plane_cost.h"

namespace jaxplug::gpu_fft {
namespace {

constexpr int kWarp = 32;
constexpr int kMaxCluster = 16;

using Factors = std::vector<int>;

double instructions_per_point(const Factors& factors) {
  double total = 0;
  for (const int& radix : factors)
    total += (70 + butterfly_instructions(radix, &radix != &factors.back())) / radix;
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

// Clusters above the portable size need the large groups of multiprocessors of a whole H100.
int max_cluster(const Runner& gpu) {
  return !gpu.has_clusters ? 1 : gpu.sm_count > 128 ? kMaxCluster : kMaxCluster / 2;
}

// Lists every tiling worth trying, with its estimated time.
class Search {
 public:
  Search(const Runner& gpu, const Planes& planes) : gpu_(gpu), planes_(planes) {
    using List = std::span<const int>;
    const bool paired = planes.paired_rows > 0;
    try_radices(paired ? List(NarrowPairs::kValues) : NarrowPlane::kValues, false);
    if (planes.precision != DType::kF32) return;
    try_radices(paired ? List(WidePairs::kValues) : WidePlane::kValues, true);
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
    // Real rows are transformed at the real end. Complex ones may also go before the last stage
    // down, so that both ends move whole rows.
    const int all = tiling.down.size();
    std::set<int> orders{planes_.kind == FftKind::kRealToComplex ? 0 : all};
    if (!planes_.is_real() && planes_.down && planes_.across) orders.insert({0, all - 1});
    const bool wants_copy = planes_.across ? planes_.down && planes_.columns <= 32 : all == 1;
    for (int leading : orders) {
      tiling.leading = leading;
      tiling.copies = false;
      if (all + tiling.across.size() + planes_.is_real() > 1) try_tiles(tiling);
      tiling.copies = true;
      if (wants_copy && (leading == all || planes_.is_real())) try_tiles(tiling);
    }
  }

  void try_tiles(PlaneTiling tiling) {
    const int element = complex_bytes(planes_.precision);
    const int64_t most = gpu_.shared_memory / element * max_cluster(gpu_);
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
      if (tiling.planes >= planes_.count || planes_.source_stride() > INT32_MAX / 2 / tiling.planes)
        break;
    }
  }

  void try_clusters(PlaneTiling tiling) {
    // Columns on their own need a cluster only if a block cannot hold whole cache lines of them.
    const bool is_large = planes_.across || (planes_.rows > 384 && tiling.width <= 32);
    const bool may_share = planes_.down && is_large && !tiling.copies && tiling.planes == 1;
    const int radix = !may_share           ? 1
                      : tiling.leading > 0 ? tiling.down.front()
                                           : tiling.down.back();
    const int64_t points = tiling.planes * planes_.rows * tiling.width;
    for (tiling.cluster = 1; tiling.cluster <= std::min(radix, max_cluster(gpu_));
         ++tiling.cluster) {
      if (tiling.cluster > 1 && points / tiling.cluster < 1024) return;
      if (radix % tiling.cluster != 0) continue;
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
        found.emplace_back(estimate_time(gpu_, planes_, tiling), tiling);
      }
    }
  }

  const Runner& gpu_;
  const Planes& planes_;
};

// Bank conflicts are known only once a tiling is laid out, which is too slow to do for all.
std::shared_ptr<const PlanePlan> make_plan(const Runner& gpu, const Planes& planes) {
  constexpr size_t kMaxTrials = 16;
  auto ranked = Search(gpu, planes).found;
  std::ranges::stable_sort(ranked, {}, &std::pair<double, PlaneTiling>::first);
  ranked.resize(std::min(ranked.size(), kMaxTrials));
  std::shared_ptr<const PlanePlan> best;
  for (auto& [least_time, tiling] : ranked) {
    if (best && least_time >= best->time) break;
    tiling.prefetch = prefetch_distance(gpu, planes, tiling);
    const auto layout = lay_out(planes, tiling, occupancy(gpu, planes, tiling).shared_memory);
    if (!layout) continue;
    const double time = estimate_time(gpu, planes, tiling, layout->conflicts);
    if (!best || time < best->time) best = std::make_shared<PlanePlan>(*layout, time);
  }
  return best;
}

}  // namespace

std::shared_ptr<const PlanePlan> plan_planes(const Runner& gpu, const Planes& planes) {
  constexpr size_t kMaxPlans = 1024;
  const int64_t most = gpu.shared_memory / complex_bytes(planes.precision) * max_cluster(gpu);
  if (planes.rows > most || (planes.across && planes.columns > most / planes.rows)) return nullptr;
  // Offsets within a plane, and the indices of tiles and pairs, have 32 bits.
  const int64_t pitch = std::max(planes.source_pitch, planes.sink_pitch);
  if (pitch > INT32_MAX / (planes.rows + planes.unread_rows) || planes.count >= INT32_MAX)
    return nullptr;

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
