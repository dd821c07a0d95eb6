#include "xla_plugin/ops/fft/cuda/line_tiling.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <tuple>

#include "xla_plugin/core/error.h"

namespace jaxplug::gpu_fft {
namespace {

constexpr int kWarp = 32;
constexpr int kBankBytes = 128;  // What shared memory serves at once.

// The fewest stages, and among those the most even ones. `radices` holds those chosen so far.
void search_radices(std::span<const int> choices, int rest, std::vector<int>& radices,
                    std::vector<int>& best) {
  const auto cost = [](const std::vector<int>& stages) {
    double sum = 0;
    for (int radix : stages) sum += 22 + 40.0 / radix;
    return sum;
  };
  if (!best.empty() && cost(radices) >= cost(best)) return;
  if (rest == 1) best = radices;
  if (rest == 1 || radices.size() == kMaxStages) return;
  for (size_t i = 0; i < choices.size(); ++i) {
    if (rest % choices[i] != 0) continue;
    radices.push_back(choices[i]);
    search_radices(choices.subspan(i), rest / choices[i], radices, best);
    radices.pop_back();
  }
}

std::vector<int> choose_radices(int points, DType precision) {
  std::vector<int> radices, best;
  const std::span<const int> choices = precision == DType::kF32
                                           ? std::span<const int>(LineRadices<float>::kValues)
                                           : LineRadices<double>::kValues;
  search_radices(choices, points, radices, best);
  // Neighbouring bins differ in the first digit, which spreads them best if it fills the banks.
  std::ranges::sort(best, std::greater(),
                    [](int radix) { return std::pair(radix % 8 == 0, radix); });
  if (best.size() < 2) best.resize(2, 1);
  return best;
}

// Leaves room for the padding that place_lines may add.
int padded_points(int points) { return points + std::min(points / 4 + 1, 256); }

int choose_lines(const Runner& runner, const LineRequest& request) {
  constexpr int kTileBytes = 16 << 10, kAcrossTileBytes = 72 << 10;
  const int real = size_of(request.precision), bytes = padded_points(request.points) * 2 * real;
  int64_t lines =
      std::max(kTileBytes / (request.points * 2 * real), bytes <= 20 << 10 ? kGroupLines : 1);
  // Fewer lines a block spread a small batch over the GPU.
  lines = std::min(lines, std::max<int64_t>(request.count / (2 * runner.sm_count), 1));
  // Whole cache lines if several blocks then share a multiprocessor, and at least whole sectors.
  int run = std::bit_ceil<uint64_t>(std::min<int64_t>(request.adjacent, kBankBytes / real));
  while (run * real > 32 && (run * request.points * 2 * real > kAcrossTileBytes ||
                             request.count / run < runner.sm_count))
    run /= 2;
  lines = std::min<int64_t>({std::max<int64_t>(lines, run), kGroupLines * 128,
                             (runner.shared_memory - request.reserved_bytes) / bytes});
  require(lines >= 1, "this GPU has too little shared memory for ", request.points, " points");
  return std::bit_floor<uint64_t>(lines);
}

// How many wavefronts the first few warps need to access shared memory at place(thread).
template <class PlaceOf>
int wavefronts(int threads, int banks, PlaceOf place_of) {
  int total = 0;
  threads = std::min(threads, 4 * kWarp);
  for (int begin = 0; begin < threads; begin += banks) {
    std::array<int, 16> hits{};
    for (int t = begin; t < std::min(begin + banks, threads); ++t) ++hits[place_of(t) % banks];
    total += std::ranges::max(hits);
  }
  return total;
}

// Gives each stage the order of butterflies that suits the padding, and counts what conflicts.
double order_stages(LineTile& layout, int threads, int banks) {
  Tile& tile = layout.tile;
  const auto in_group = [&](auto place_of) {
    return wavefronts(threads, banks, [&](int thread) {
      const Item share = layout.share_of(thread);
      return share.line * tile.line_pitch + (layout.*place_of)(share.index % tile.n);
    });
  };
  double total = 1.0 * (in_group(&LineTile::point_place) + in_group(&LineTile::bin_place)) /
                 std::min(threads, 4 * kWarp);
  for (int s = 0; s < tile.stage_count; ++s) {
    Stage& stage = tile.stages[s];
    const auto in_order = [&](bool across) {
      stage.across = across;
      return wavefronts(tile.items(stage), banks, [&](int number) {
        return layout.stage_place(s, tile.item(stage, number)).first;
      });
    };
    // Across the lines, neighbouring threads share their twiddles.
    const int along = in_order(false), across = in_order(true);
    stage.across = across <= along;
    total += 2.0 * std::min(along, across) / std::min(tile.items(stage), 4 * kWarp);
  }
  return total;
}

// Tries every padding of the first digit and of the line, and keeps the least that is best.
void place_lines(LineTile& layout, int threads, DType precision) {
  const int banks = kBankBytes / complex_bytes(precision);
  LineTile trial = layout;
  Tile& tile = trial.tile;
  double fewest = std::numeric_limits<double>::infinity();
  for (int digit_pad = 0; digit_pad < banks; ++digit_pad) {
    for (int line_pad = 0; line_pad < (tile.lines.value > 1 ? banks : 1); ++line_pad) {
      tile.digit_pitch = tile.stages[0].span.value + digit_pad;
      tile.line_pitch = tile.digits.value * tile.digit_pitch + line_pad;
      if (tile.line_pitch > padded_points(tile.n)) continue;
      const double conflicts = order_stages(trial, threads, banks);
      if (conflicts < fewest) fewest = conflicts, layout = trial;
    }
  }
}

LineTiling compute_tiling(DType precision, int points, int lines, bool across) {
  const std::vector<int> radices = choose_radices(points, precision);
  const int groups = ceil_div(lines, kGroupLines);
  const int points_each = std::max(precision == DType::kF32 ? 16 : 8, std::ranges::max(radices));
  const int unit = std::max(kWarp, groups);
  const int threads = std::min(ceil_div(lines * points, points_each * unit) * unit, kMaxThreads);
  LineTile layout{make_tile(radices, lines), groups, threads / groups, across};
  place_lines(layout, threads, precision);
  return {layout, threads,
          static_cast<int>(lines * layout.tile.line_pitch * complex_bytes(precision))};
}

const LineTiling& general_tiling(const Runner& runner, const LineRequest& request) {
  // Only lengths that fit a block get here, so the cache is bounded.
  static std::mutex mutex;
  static auto& cache = *new std::map<std::tuple<DType, int, int, bool>, LineTiling>;
  const std::tuple key(request.precision, request.points, choose_lines(runner, request),
                       request.adjacent > 1);
  const std::lock_guard lock(mutex);
  auto found = cache.find(key);
  if (found == cache.end()) found = cache.emplace(key, std::apply(compute_tiling, key)).first;
  return found->second;
}

std::optional<LineTiling> fixed_tiling(const Runner& runner, const LineRequest& request) {
  // has_clusters means Hopper, which alone has these kernels.
  if (!runner.has_clusters || request.precision != DType::kF32) return {};
  for (int index = 0; index < std::ssize(kFixedLines); ++index) {
    const FixedLines& fixed = kFixedLines[index];
    if (fixed.points != request.points || fixed.use != request.use) continue;
    const LineTile layout = fixed.layout();
    const int bytes = fixed.lines * layout.tile.line_pitch * complex_bytes(request.precision);
    // A small batch is spread better by smaller tiles.
    if (request.count < fixed.lines * runner.sm_count ||
        bytes + request.reserved_bytes > runner.shared_memory)
      return {};
    return LineTiling{layout, fixed.threads, bytes, index};
  }
  return {};
}

}  // namespace

void check_fused_length(int64_t points, DType precision, int64_t most_bytes) {
  const int64_t most = most_bytes / complex_bytes(precision);
  require(points <= most && is_smooth(points), "the transform has ", points,
          " complex points; on a GPU this target takes up to ", most,
          ", with no prime factor above 13");
}

LineTiling choose_line_tiling(Runner& runner, const LineRequest& request) {
  const std::optional<LineTiling> fixed = fixed_tiling(runner, request);
  LineTiling tiling = fixed ? *fixed : general_tiling(runner, request);
  tiling.layout.twiddles = runner.table(twiddle_key(tiling.layout.tile, request.precision));
  tiling.shared_memory += request.reserved_bytes;
  return tiling;
}

}  // namespace jaxplug::gpu_fft
