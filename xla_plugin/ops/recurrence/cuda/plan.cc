#include "xla_plugin/ops/recurrence/cuda/plan.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <numeric>

#include "xla_plugin/core/ceil_div.h"
#include "xla_plugin/core/error.h"
#include "xla_plugin/ops/recurrence/cuda/limits.h"

namespace jaxplug::recurrence {
namespace {

constexpr int kLogThreads = std::countr_zero(unsigned{kScanThreads});
constexpr int kLogWarp = std::countr_zero(unsigned{kWarpSize});
constexpr int kLineBytes = 128;
constexpr int kMostBlocksPerSm = 4;     // Each takes a quarter of its named barriers.
constexpr int kMostUnchainedTiles = 2;  // Chaining takes two more launches, worth about this many.

int log2_up(int64_t x) { return std::bit_width(static_cast<uint64_t>(x - 1)); }

// What the planner chooses besides the schedule.
struct Tiling {
  int log_width;
  int threads = kScanThreads;
  bool starts_on_lines = false;  // Whether contiguous segments do, or only on vectors.
};

// Contiguous sequences of any length move in vectors, because their segments start where memory is
// aligned and not where the sequence does.
int alignment_of(const Problem& problem, bool starts_on_lines) {
  if (problem.inner > 1 || problem.sequences == 1) return 1;
  return (starts_on_lines ? kLineBytes : kVectorBytes) / size_of(problem.dtype);
}

// The most steps from the start of a sequence's first segment to its own end.
int64_t padded_length(const Problem& problem, bool starts_on_lines) {
  const int alignment = alignment_of(problem, starts_on_lines);
  return problem.length + alignment - std::gcd(problem.length, alignment);
}

int steps_of(const Problem& problem) {
  const int64_t vectors = ceil_div(padded_length(problem, false), vector_steps(problem));
  return std::min<int64_t>(vectors, kMaxSegmentBytes / kVectorBytes) * vector_steps(problem);
}

int64_t segments_of(const Problem& problem, bool starts_on_lines = false) {
  return ceil_div(padded_length(problem, starts_on_lines), steps_of(problem));
}

// Vectors run along time if that is contiguous, and otherwise across the sequences of a tile.
void find_vectors(ScanParams& params) {
  const Problem& problem = params.problem;
  const Layout& layout = problem.a_layout;
  const Layout::Run run = layout.runs[0];
  const int steps = vector_steps(problem);
  params.has_vectors = has_aligned_arrays(problem);
  params.a_has_vectors = is_aligned(problem.a.data);
  if (problem.inner == 1) {
    const bool a_is_dense = layout.rank == 0 || (layout.rank == 1 && run.stride == problem.length);
    params.a_has_vectors &= a_is_dense || problem.length % steps == 0;
  } else {
    const int64_t extent = std::gcd(problem.inner, 1 << params.log_width);
    params.has_vectors &= extent % steps == 0;
    params.a_has_vectors &= run.stride == 1 && std::gcd(extent, run.size) % steps == 0;
  }
}

// Places the ticket counter, the flags and the look-back tree. Returns their size.
int64_t lay_out_scratch(ScanParams& params, void* scratch) {
  int64_t nodes = 0;
  for (int64_t level = params.tiles; level > 0; level >>= kLogThreads - params.log_width) {
    nodes += level * params.groups;
  }
  const int64_t node_bytes = node_vectors(state_bytes(params.problem.dtype)) * kVectorBytes
                             << params.log_width;
  const int64_t counter_bytes =
      ceil_div((1 + params.groups) * sizeof(uint32_t), kLineBytes) * kLineBytes;
  if (scratch) {
    params.next_ticket = static_cast<uint32_t*>(scratch);
    params.mispredicted = params.next_ticket + 1;
    params.nodes = static_cast<char*>(scratch) + counter_bytes;
  }
  return counter_bytes + nodes * node_bytes;
}

int choose_log_width(const Problem& problem, int64_t enough_groups) {
  const int64_t segments = segments_of(problem);
  const auto has_enough_groups = [&](int log_width) {
    return ceil_div(problem.sequences, 1 << log_width) >= enough_groups;
  };
  const auto wastes_threads = [&](int log_width) {
    const int64_t per_tile = kScanThreads >> log_width;
    return ceil_div(segments, per_tile) * per_tile > segments + segments / 8;
  };

  // A tile's rows should be whole cache lines, or half lines if that spreads the work better.
  const int log_line = log2_up(kLineBytes / size_of(problem.dtype));
  int log_width = std::max(log_line, kLogWarp);
  while (log_width >= log_line && !has_enough_groups(log_width)) --log_width;
  log_width = std::min(log_width, log2_up(problem.inner));

  log_width = std::max(log_width, kLogThreads - log2_up(segments));
  while (wastes_threads(log_width) && has_enough_groups(log_width + 1)) ++log_width;
  return log_width;
}

// The share of memory's speed to expect from contiguous sequences. It grows with the segments that
// a multiprocessor has in flight, and with the length of the runs that they make in memory.
double expected_efficiency(const Problem& problem, Tiling tiling) {
  constexpr double kSegmentsLostPerRun = 2.4, kOffLines = 0.95;
  const double enough_segments = problem.is_mixed ? 700 : 500;  // Mixed ones hold fewer bytes.
  const int per_tile = tiling.threads >> tiling.log_width;
  const int64_t tiles = ceil_div(segments_of(problem, tiling.starts_on_lines), per_tile);
  const double run = static_cast<double>(problem.length) / steps_of(problem) / tiles;
  const int blocks = std::min(kScanThreads * kScanBlocksPerSm / tiling.threads, kMostBlocksPerSm);
  const double in_flight = blocks * run * (1 << tiling.log_width);
  const bool on_lines =
      tiling.starts_on_lines || problem.length * size_of(problem.dtype) % kLineBytes == 0;
  return std::sqrt(std::min(1.0, in_flight / enough_segments)) * (on_lines ? 1 : kOffLines) *
         (tiles == 1 ? 1 : run / (run + kSegmentsLostPerRun));
}

// Smaller blocks can fit a length that would leave much of a full block's last tile empty.
Tiling fit_to_length(const Problem& problem, Tiling best, int64_t enough_groups) {
  if (problem.inner > 1 || segments_of(problem) < kScanThreads / kWarpSize / 2) return best;
  for (int log_width = 0; log_width <= kLogWarp; ++log_width) {
    if (ceil_div(problem.sequences, 1 << log_width) < enough_groups) break;
    // A tie goes to the smaller block, since an empty warp costs as many instructions as a full
    // one.
    for (int threads = kScanThreads / 2; threads <= kScanThreads; threads += kWarpSize) {
      for (const bool starts_on_lines : {false, true}) {
        const Tiling tiling{log_width, threads, starts_on_lines};
        if (expected_efficiency(problem, tiling) > expected_efficiency(problem, best))
          best = tiling;
      }
    }
  }
  return best;
}

// The plan for given choices, whether or not its scratch fits.
Plan make_plan(const Problem& problem, Schedule schedule, Tiling tiling, void* scratch) {
  const int64_t groups = ceil_div(problem.sequences, 1 << tiling.log_width);
  const int64_t segments = segments_of(problem, tiling.starts_on_lines);
  const int64_t tiles = ceil_div(segments, tiling.threads >> tiling.log_width);
  require(groups * tiles <= kMostBlocks,
          "the arrays are too large for one launch; split the batch");
  Plan plan{.threads = tiling.threads};
  plan.params = {.problem = problem,
                 .schedule = schedule,
                 .log_width = tiling.log_width,
                 .steps = steps_of(problem),
                 .segments = segments,
                 .alignment = alignment_of(problem, tiling.starts_on_lines),
                 .groups = static_cast<uint32_t>(groups),
                 .tiles = static_cast<uint32_t>(tiles)};
  find_vectors(plan.params);
  if (schedule == Schedule::kChained) plan.scratch_bytes = lay_out_scratch(plan.params, scratch);
  return plan;
}

}  // namespace

Plan choose_plan(const Problem& problem, int multiprocessors, Scratch scratch) {
  const int64_t enough = multiprocessors * 4 / 3;  // Blocks that keep memory busy.
  const Tiling tiling = fit_to_length(problem, {choose_log_width(problem, enough)}, enough);
  // A relay's segments run one after another, which only the next tile's loads can hide.
  const bool is_one_tile =
      segments_of(problem, tiling.starts_on_lines) <= tiling.threads >> tiling.log_width;
  const int widest_predicted = is_one_tile && problem.inner == 1 ? kLogWarp : kLogWarp - 1;
  const Schedule alone =
      tiling.log_width > widest_predicted ? Schedule::kRelayed : Schedule::kPredicted;
  const Plan plan = make_plan(problem, alone, tiling, nullptr);
  if (plan.params.groups >= enough || plan.params.tiles <= kMostUnchainedTiles) return plan;

  const Tiling shared{std::min(tiling.log_width, kLogWarp), kScanThreads, true};
  const Plan chained = make_plan(problem, Schedule::kChained, shared, scratch.data);
  return is_aligned(scratch.data) && chained.scratch_bytes <= scratch.bytes ? chained : plan;
}

}  // namespace jaxplug::recurrence
