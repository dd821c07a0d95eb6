#include "xla_plugin/ops/fft/cuda/tiling.h"

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <mutex>
#include <span>

#include "xla_plugin/ops/fft/kernels/fixed.h"
#include "xla_plugin/ops/fft/kernels/radices.h"

namespace jaxplug::gpu_fft {
namespace {

constexpr int kWarp = 32;
constexpr int kBankBytes = 128;   // What shared memory serves at once.
constexpr int kMaxPadding = 528;  // Points a line.
constexpr int kMaxConvolutionLength = 16384;
constexpr double kImpossible = std::numeric_limits<double>::infinity();

// What is left of n without its prime factors up to 13.
int64_t rough_part(int64_t n) {
  for (int prime : {2, 3, 5, 7, 11, 13}) {
    while (n % prime == 0) n /= prime;
  }
  return n;
}

struct Factors {
  Kernel kernel = Kernel::kTransform;
  std::vector<int> radices;
  double cost = kImpossible;  // Per point.
};

// Finds the cheapest radices among those that one kernel is compiled for.
template <class Kind>
class FactorSearch {
 public:
  FactorSearch(const TileRequest& request, Kernel kernel, double penalty, Factors& best)
      : request_(request), kernel_(kernel), best_(best) {
    if (const int prime = rough_part(request.n); prime > 1) {
      radices_ = {prime};
      if (kernel == Kernel::kTransform) extend(request.n / prime, 0);
      return;
    }
    for (int first : Kind::First::kValues) {
      if (request.n % first != 0) continue;
      // Later stages spread the first digit over the banks, which works best if it fills them.
      const double conflicts = first % 16 == 0 ? 0 : first % 8 == 0 ? 1 : 3;
      radices_ = {first};
      extend(request.n / first, penalty + conflicts + outer_cost(first, request.source_across, 4));
    }
  }

 private:
  static double stage_cost(int radix, double overhead) { return 22 + overhead / radix; }

  // A row that has few butterflies leaves part of each 32-byte sector unused.
  double outer_cost(int radix, bool across, double per_waste) const {
    const double used = static_cast<double>(request_.n / radix * complex_bytes(request_.precision));
    return stage_cost(radix, 80) + (across ? 0 : per_waste * std::max(0.0, 64 / used - 1));
  }

  void extend(int rest, double cost) {
    if (cost >= best_.cost) return;
    if (std::ranges::count(Kind::Last::kValues, rest) > 0) {
      const double total = cost + outer_cost(rest, request_.sink_across, 16);
      if (total < best_.cost) {
        best_ = {kernel_, radices_, total};
        best_.radices.push_back(rest);
      }
    }
    if (radices_.size() + 2 > kMaxStages) return;
    for (int radix : Kind::Middle::kValues) {
      if (rest % radix != 0) continue;
      radices_.push_back(radix);
      extend(rest / radix, cost + stage_cost(radix, 40));
      radices_.pop_back();
    }
  }

  const TileRequest& request_;
  Kernel kernel_;
  Factors& best_;
  std::vector<int> radices_;
};

Factors factorize(const TileRequest& request) {
  constexpr double kWidePenalty = 10;
  const bool single = request.precision == DType::kF32;
  Factors best;
  if (request.cluster > 1) {
    FactorSearch<ClusterTransform>(request, Kernel::kClusterTransform, 0, best);
  } else if (request.work == Work::kTransform) {
    FactorSearch<NarrowTransform>(request, Kernel::kTransform, 0, best);
    if (single) FactorSearch<WideTransform>(request, Kernel::kWideTransform, kWidePenalty, best);
  } else {
    FactorSearch<NarrowConvolution>(request, Kernel::kConvolution, 0, best);
    if (single) {
      FactorSearch<WideConvolution>(request, Kernel::kWideConvolution, kWidePenalty, best);
    }
  }
  return best;
}

// Leaves room for the padding that place_lines may add.
int64_t padded_bytes(int64_t n, DType precision) {
  return (n + std::min<int64_t>(n / 3 + 1, kMaxPadding)) * complex_bytes(precision);
}

int choose_lines(const TileRequest& request) {
  if (request.cluster > 1) return 1;
  constexpr int kTileBytes = 16 << 10, kAcrossTileBytes = 72 << 10;
  const int element = complex_bytes(request.precision);
  const int areas = is_smooth(request.n) ? 1 : 2;
  const int fitting =
      request.shared_memory / areas / padded_bytes(request.n + 8 * (areas - 1), request.precision);
  int run = 1;
  if (request.source_across || request.sink_across) {
    // Whole cache lines if several blocks then share a multiprocessor, and at least whole sectors.
    run = std::min(request.adjacent_lines, kBankBytes / element);
    while (run * element > 64 && run * areas * request.n * element > kAcrossTileBytes)
      run = (run + 1) / 2;
    while (run > fitting && run > 1) run = (run + 1) / 2;
  }
  const int runs =
      std::min(kTileBytes / (run * areas * request.n * element), request.max_lines / run);
  return run * std::clamp(runs, 1, std::max(1, fitting / run));
}

// How many wavefronts the first few warps of every stage need to access shared memory.
int bank_conflicts(const Tile& tile, int element_bytes) {
  const int banks = kBankBytes / element_bytes;
  int wavefronts = 0;
  for (int s = 0; s < tile.stage_count; ++s) {
    const Stage& stage = tile.stages[s];
    const int items = std::min(tile.items(stage), 4 * kWarp);
    for (int begin = 0; begin < items; begin += banks) {
      std::array<int, 16> hits{};
      for (int number = begin; number < std::min(begin + banks, items); ++number) {
        const Item item = tile.item(stage, number);
        const Place place = s == 0                      ? tile.first_place(item)
                            : s + 1 == tile.stage_count ? tile.last_place(item)
                                                        : tile.middle_place(stage, item);
        ++hits[place.first % banks];
      }
      wavefronts += std::ranges::max(hits);
    }
  }
  return wavefronts;
}

// Tries every padding of the first digit and of the line, and keeps the least that is best.
void place_lines(Tile& tile, DType precision) {
  const int element = complex_bytes(precision), banks = kBankBytes / element;
  const int digits = tile.digits.value, span = tile.stages[0].span.value;
  Tile trial = tile;
  int fewest = std::numeric_limits<int>::max();
  for (int digit_pad = 0; digit_pad < banks; ++digit_pad) {
    for (int line_pad = 0; line_pad < (tile.lines.value > 1 ? banks : 1); ++line_pad) {
      trial.digit_pitch = span + digit_pad;
      trial.line_pitch = digits * trial.digit_pitch + line_pad;
      if (trial.line_pitch * element > padded_bytes(tile.n / tile.cluster, precision)) continue;
      const int conflicts = bank_conflicts(trial, element);
      if (conflicts < fewest) fewest = conflicts, tile = trial;
    }
  }
}

void add_prime_stage(Tile& tile) {
  constexpr int kPointsEach = 8;
  const Stage& first = tile.stages[0];
  const int copiers = ceil_div(tile.n, kPointsEach);
  const int summers = PrimeStage::groups(first.radix.value) * first.span.value;
  const int table = tile.last.twiddles + twiddle_rows(tile.last.radix.value);
  tile.prime = {.staging = tile.lines.value * tile.line_pitch,
                .pitch = copiers * kPointsEach + 1,
                .gather = {.radix = kPointsEach, .butterflies = copiers, .across = first.across},
                .sums = {.butterflies = summers, .twiddles = table, .across = first.across}};
}

// One thread for each of the largest butterflies, or as even a share as the limit allows.
Tiling with_launch_shape(Kernel kernel, const Tile& tile, DType precision) {
  int radix = 8;
  for (const Stage& stage : tile.stages) radix = std::max(radix, stage.radix.value);
  if (tile.prime.staging != 0) radix = 8;
  const int items = ceil_div(tile.lines.value * tile.n / tile.cluster, radix);
  const int warps = ceil_div(items, ceil_div(items, kMaxThreads) * kWarp);
  const int bytes =
      tile.lines.value * (tile.line_pitch + tile.prime.pitch) * complex_bytes(precision);
  return {kernel, tile, warps * kWarp, bytes};
}

bool has_fixed_kernel(DType precision, int n) {
  return precision == DType::kF32 && has_fixed_tile(n);
}

Tiling compute_tiling(const TileRequest& request) {
  if (request.work == Work::kConvolution && request.dense &&
      has_fixed_kernel(request.precision, request.n)) {
    return with_launch_shape(Kernel::kFixedConvolution, fixed_tile(request.n), request.precision);
  }
  const Factors factors = factorize(request);
  return make_tiling(request, factors.kernel, factors.radices, request.max_lines);
}

}  // namespace

bool is_smooth(int64_t n) { return rough_part(n) == 1; }

bool has_prime_stage(int64_t n, DType precision, int shared_memory) {
  // The sums grow with the prime, and past this one Bluestein's algorithm is cheaper.
  constexpr int kMaxPrime = 61, kMaxBytes = 112 << 10;
  const int64_t prime = rough_part(n);
  return prime > 1 && prime <= kMaxPrime &&
         2 * padded_bytes(n + 8, precision) <= std::min(shared_memory, kMaxBytes);
}

int64_t max_line_length(DType precision, int shared_memory) {
  return shared_memory / complex_bytes(precision) - kMaxPadding;
}

Tiling make_tiling(const TileRequest& request, Kernel kernel, const std::vector<int>& radices,
                   int lines) {
  Tile tile = make_tile(radices, lines, request.cluster);
  for (Stage& stage : tile.stages) stage.across = request.source_across;
  // A convolution comes back to its first stage, and reads the filter along its last.
  tile.last.across = request.sink_across && request.work == Work::kTransform;
  tile.stages[tile.stage_count - 1] = tile.last;
  place_lines(tile, request.precision);
  if (!is_smooth(request.n)) add_prime_stage(tile);
  return with_launch_shape(kernel, tile, request.precision);
}

const Tiling& choose_tiling(const TileRequest& request) {
  // Only lengths that fit a block get here, so the cache is bounded.
  static std::mutex mutex;
  static auto& cache = *new std::map<TileRequest, Tiling>;
  TileRequest key = request;
  key.max_lines = choose_lines(request);
  const std::lock_guard lock(mutex);
  auto found = cache.find(key);
  if (found == cache.end()) found = cache.emplace(key, compute_tiling(key)).first;
  return found->second;
}

int cluster_size(int64_t n) {
  constexpr int kMaxCluster = 8, kBlockPoints = 8192, kMaxBlockPoints = 16384;
  if (n <= 3 * kBlockPoints / 2 || n > kMaxCluster * kMaxBlockPoints) return 0;
  int cluster = 2;
  while (cluster < kMaxCluster && n > cluster * kBlockPoints) cluster *= 2;
  if (n % (32 * cluster) != 0 || !is_smooth(n)) return 0;
  return factorize({.n = static_cast<int>(n), .cluster = cluster}).cost == kImpossible ? 0
                                                                                       : cluster;
}

const std::vector<ConvolutionLength>& convolution_lengths(DType precision) {
  const auto list = [](DType precision) {
    std::vector<ConvolutionLength> lengths;
    for (int n = 64; n <= kMaxConvolutionLength; n += 64) {
      const double cost =
          factorize({.work = Work::kConvolution, .precision = precision, .n = n}).cost;
      const double saving = has_fixed_kernel(precision, n) ? 0.7 : 1;
      if (cost != kImpossible) lengths.push_back({n, saving * cost * n});
    }
    return lengths;
  };
  static const auto& lists = *new std::array{list(DType::kF32), list(DType::kF64)};
  return lists[precision == DType::kF64];
}

}  // namespace jaxplug::gpu_fft
