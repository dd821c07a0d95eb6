#include "xla_plugin/ops/recurrence/cuda/plan.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <limits>
#include <numeric>

#include "xla_plugin/core/ceil_div.h"
#include "xla_plugin/core/error.h"

namespace jaxplug::recurrence {
namespace {

constexpr int kLogThreads = std::countr_zero(unsigned{kScanThreads});
constexpr int kLogWarp = std::countr_zero(unsigned{kWarpSize});
constexpr int kLineBytes = 128;
constexpr int64_t kMostBlocks = std::numeric_limits<int32_t>::max();
constexpr int kMostUnchainedTiles = 2;  // Chaining takes two more launches, worth about this many.
constexpr int kLeastLinesToAlign = 16;

// With fewer sequences, the time of one thread's loop exceeds that of memory.
constexpr int kLeastPipelinedPerSm = 30;
// With fewer steps, filling and draining the pipeline costs more than it saves.
constexpr int kLeastPipelinedLength = 512;

int log2_up(int64_t x) { return std::bit_width(static_cast<uint64_t>(x - 1)); }

int vector_steps(const Problem& problem) { return kVectorBytes / size_of(problem.dtype); }

int knob(const char* name, int fallback) {  // TUNING
  const char* value = getenv(name);
  return value && *value ? atoi(value) : fallback;
}

bool is_aligned(const void* data) { return reinterpret_cast<uintptr_t>(data) % kVectorBytes == 0; }

bool has_aligned_arrays(const Problem& problem) {
  return std::ranges::all_of(
      std::array{problem.input, problem.states, problem.output, problem.a_grad}, is_aligned,
      &Elements::data);
}

// Contiguous sequences of any length move in vectors, because their segments start where memory is
// aligned and not where the sequence does. Long ones can spare a segment to start on cache lines.
int alignment_of(const Problem& problem) {
  if (problem.inner > 1 || problem.sequences == 1) return 1;
  const int line_steps = kLineBytes / size_of(problem.dtype);
  return problem.length >= knob("JP_LINES", kLeastLinesToAlign) * line_steps
             ? line_steps
             : vector_steps(problem);
}

// The most steps from the start of a sequence's first segment to its own end.
int64_t padded_length(const Problem& problem) {
  const int alignment = alignment_of(problem);
  return problem.length + alignment - std::gcd(problem.length, alignment);
}

int steps_of(const Problem& problem) {
  const int64_t vectors = ceil_div(padded_length(problem), vector_steps(problem));
  return std::min<int64_t>(vectors, kMaxSegmentBytes / kVectorBytes) * vector_steps(problem);
}

int64_t segments_of(const Problem& problem) {
  return ceil_div(padded_length(problem), steps_of(problem));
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

// The plan for given choices, whether or not its scratch fits.
Plan make_plan(const Problem& problem, Schedule schedule, int log_width, int threads,
               void* scratch) {
  const int64_t groups = ceil_div(problem.sequences, 1 << log_width);
  const int64_t segments = segments_of(problem);
  const int64_t tiles = ceil_div(segments, threads >> log_width);
  require(groups * tiles <= kMostBlocks,
          "the arrays are too large for one launch; split the batch");
  Plan plan{.threads = threads};
  plan.params = {.problem = problem,
                 .schedule = schedule,
                 .log_width = log_width,
                 .steps = steps_of(problem),
                 .segments = segments,
                 .alignment = alignment_of(problem),
                 .groups = static_cast<uint32_t>(groups),
                 .tiles = static_cast<uint32_t>(tiles)};
  find_vectors(plan.params);
  if (schedule == Schedule::kChained) plan.scratch_bytes = lay_out_scratch(plan.params, scratch);
  return plan;
}

}  // namespace

Plan choose_plan(const Problem& problem, int multiprocessors, Scratch scratch) {
  const int64_t enough = multiprocessors * 4 / 3;  // Blocks that keep memory busy.
  const int log_width = knob("JP_LW", choose_log_width(problem, enough));
  const Schedule alone =
      log_width >= kLogWarp && !knob("JP_PRED", 0) ? Schedule::kRelayed : Schedule::kPredicted;
  const Plan plan = make_plan(problem, alone, log_width, knob("JP_T", kScanThreads), nullptr);
  if (plan.params.groups >= enough || plan.params.tiles <= kMostUnchainedTiles) return plan;

  const Plan chained = make_plan(problem, Schedule::kChained, std::min(log_width, kLogWarp),
                                 kScanThreads, scratch.data);
  return is_aligned(scratch.data) && chained.scratch_bytes <= scratch.bytes ? chained : plan;
}

std::optional<PipelinePlan> plan_pipeline(const Problem& problem, int multiprocessors,
                                          int shared_memory) {
  const Layout& layout = problem.a_layout;
  const bool a_varies = layout.time_stride != 0;
  const bool a_has_rows = layout.time_stride == problem.inner && is_aligned(problem.a.data);
  if (size_of(problem.dtype) > 4 || !has_aligned_arrays(problem) || (a_varies && !a_has_rows)) {
    return std::nullopt;
  }
  if (std::max(problem.length, problem.inner * kStageRows) >= 1 << 30) return std::nullopt;

  // The tile kernels are slow on mixed types, and on rows that they cannot move in vectors.
  const bool has_vectors = problem.inner % vector_steps(problem) == 0;
  const int least_length = knob("JP_LEN", has_vectors ? kLeastPipelinedLength : 2 * kStageRows);
  const int least_per_sm =
      knob("JP_LEAST", kLeastPipelinedPerSm / (problem.is_mixed || !has_vectors ? 2 : 1));
  if (problem.length < least_length || problem.sequences < least_per_sm * multiprocessors) {
    return std::nullopt;
  }
  for (const bool is_wide : {true, false}) {
    const Pipeline pipeline = is_wide ? kWidePipeline : kNarrowPipeline;
    const int64_t strips = ceil_div(problem.inner, pipeline.width);
    const int64_t blocks = problem.sequences / problem.inner * strips;
    const auto ring_bytes = [&](Elements array) {
      return pipeline.ring_bytes(size_of(array.dtype));
    };
    const int bytes = ring_bytes(problem.input) + (a_varies ? ring_bytes(problem.a) : 0) +
                      (problem.a_grad ? ring_bytes(problem.states) : 0);
    const bool fits = bytes + pipeline.width * size_of(DType::kF32) <= shared_memory;
    const bool wastes_threads = strips * pipeline.width > problem.inner + problem.inner / 3;
    if (!fits || wastes_threads || blocks > kMostBlocks) continue;
    // Narrow strips are better as long as each has a multiprocessor to itself.
    if (is_wide && (problem.backward || 2 * blocks <= multiprocessors || knob("JP_NARROW", 0)))
      continue;
    return PipelinePlan{{problem, static_cast<uint32_t>(strips)}, is_wide, blocks, bytes};
  }
  return std::nullopt;
}

}  // namespace jaxplug::recurrence
