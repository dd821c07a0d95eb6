#include "xla_plugin/ops/convolve/cuda/real_plan.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <limits>

#include "xla_plugin/core/ceil_div.h"
#include "xla_plugin/ops/convolve/segments.h"

namespace jaxplug::convolution {

int64_t knob(const char* name, int64_t otherwise) {
  const char* text = std::getenv(name);
  return text ? std::atoll(text) : otherwise;
}

namespace {

// Keeps the numbers of a launch's teams and blocks within 31 bits.
constexpr int64_t kMaxChunkRows = 1 << 22;

// A row has at most a fifth more points than the next shorter one, once it is too long for a team.
std::vector<RowLength> row_lengths() {
  std::vector<RowLength> lengths{{4}, {5}, {6}, {7}, {8}};
  for (int bits = 5; bits <= 12; ++bits) {
    const int team = std::max<int>({5, bits - 4, std::min<int>(bits, knob("CONV_TEAM", 8))});
    for (const int radix : {9, 10, 12, 14, 16}) lengths.push_back({team, radix, bits - team});
  }
  return lengths;
}

// Plans for one length of rows.
class Planner {
 public:
  Planner(const Segments& segments, RowLength length)
      : segments_(segments),
        is_backward_(segments.assignment().problem->is_backward),
        length_(length) {}

  // In about picoseconds on an H100.
  double cost() const {
    const double per_point = length_.bins() > 1 ? 7.5 : 1.2 + 0.15 * length_.log2_team;
    return segments_.transforms() * length_.points() * per_point;
  }

  std::optional<RealPlan> plan(int sm_count, int64_t scratch_bytes) const {
    RealPlan plan{length_, segments_.filters(), segments_.examples(), segments_.examples_first()};
    for (int role = 0; role < kRoles; ++role) plan.uses[role] = use(static_cast<Role>(role));
    if (!choose_chunks(plan, scratch_bytes)) return std::nullopt;
    const int64_t used = lay_out(plan);
    choose_slices(plan, sm_count, scratch_bytes - used);
    if (is_backward_ && (plan.slices > 1 || plan.chunk_examples < plan.examples.count)) {
      plan.uses[kSum].pitch = sum_pitch();
      plan.uses[kSum].staged_dtype = length_.bins() > 1 ? DType::kC64 : DType::kF32;
      plan.terms_offset = used + plan.chunk_filters * sum_bytes();
    }
    plan.uses[kSum].scratch_offset = used;
    return plan;
  }

 private:
  Use use(Role role) const {
    Use use{segments_.assignment().roles[role].buffer, segments_.rows(role)};
    if (use.buffer == nullptr) return use;
    const Rows& rows = use.rows;
    use.slots = std::clamp<int64_t>(rows.length - rows.origin, 1, rows.end);
    if (length_.bins() > 1) {
      use.pitch = length_.points(), use.staged_dtype = DType::kC64;
    } else if (std::abs(rows.stride) > 1 && !knob("CONV_DIRECT", 0)) {
      use.pitch = aligned(use.slots), use.staged_dtype = rows.dtype;
    }
    return use;
  }

  static int64_t aligned(int64_t elements) { return ceil_div(elements, 64) * 64; }
  int64_t sum_pitch() const {
    return length_.bins() > 1 ? length_.points() : aligned(segments_.assignment().filter().length);
  }
  int64_t sum_bytes() const { return sum_pitch() * (length_.bins() > 1 ? 8 : 4); }

  // Between the passes over a long row, the output takes the input's place.
  bool works_in_place(int role) const { return role == kOutput && length_.bins() > 1; }

  // Takes all the examples of some filters if that fits, but never splits neighbours in memory
  // so finely that sectors are shared between chunks, unless it must.
  bool choose_chunks(RealPlan& plan, int64_t bytes) const {
    int64_t per_example = 0, per_filter = plan.uses[kFilter].row_bytes();
    for (const Role role : {kInput, kOutput, kPrimal}) {
      if (!works_in_place(role)) per_example += plan.uses[role].row_bytes();
    }
    const int64_t all = plan.examples.count, filters = plan.filters.count;
    const bool may_stage_sum = per_example > 0 || plan.uses[kSum].pitch > 0 || all > kMaxChunkRows;
    if (is_backward_ && may_stage_sum) per_filter += 2 * sum_bytes();
    if (per_filter + per_example > bytes) return false;
    // With few filters the slices need room too.
    if (is_backward_ && filters * length_.points() < 256 * kTilePoints) bytes -= bytes / 4;
    bytes = std::max(std::min(bytes, knob("CONV_CHUNK", 1 << 20) << 20), per_filter + per_example);

    const auto fitting = [](int64_t room, int64_t each, int64_t most) {
      return each == 0 ? most : std::clamp<int64_t>(room / each, 1, most);
    };
    const int64_t group = std::min<int64_t>(segments_.adjacent_rows(), 32);
    const int64_t least_filters =
        plan.examples_first ? 1 : fitting(bytes, per_filter + per_example, group);
    const int64_t examples = even(all, plan.examples_first ? group : 1,
                                  fitting(bytes / least_filters - per_filter, per_example,
                                          std::min(all, kMaxChunkRows / least_filters)));
    plan.chunk_examples = examples;
    plan.chunk_filters = even(filters, plan.examples_first ? 1 : group,
                              fitting(bytes, per_filter + examples * per_example,
                                      std::min(filters, kMaxChunkRows / examples)));
    return true;
  }

  // At most `most`, in multiples of `group` if possible, such that the last chunk is not small.
  static int64_t even(int64_t count, int64_t group, int64_t most) {
    if (most >= count || most < group) return most;
    const int64_t chunks = ceil_div(count, most / group * group);
    return ceil_div(ceil_div(count, chunks), group) * group;
  }

  // Places all but the sums, and returns the bytes that this takes.
  int64_t lay_out(RealPlan& plan) const {
    int64_t offset = 0;
    for (const Role role : {kFilter, kInput, kOutput, kPrimal}) {
      Use& use = plan.uses[role];
      use.scratch_offset = works_in_place(role) ? plan.uses[kInput].scratch_offset : offset;
      if (works_in_place(role)) continue;
      offset += use.row_bytes() * plan.chunk_filters * (role == kFilter ? 1 : plan.chunk_examples);
    }
    return offset;
  }

  // More slices fill the GPU more evenly, but each transforms the filter again.
  void choose_slices(RealPlan& plan, int sm_count, int64_t spare_bytes) const {
    const int64_t resident = sm_count * (is_backward_ ? 2 : 3);
    int64_t most = std::min<int64_t>(plan.chunk_examples, 32 * resident);
    if (is_backward_) most = std::min(most, spare_bytes / (plan.chunk_filters * sum_bytes()) - 1);
    double least = std::numeric_limits<double>::infinity();
    plan.slices = 1;
    for (int64_t wanted = 1; wanted <= most; wanted += 1 + wanted / 8) {
      const int64_t steps = ceil_div(plan.chunk_examples, wanted);
      const int64_t slices = ceil_div(plan.chunk_examples, steps);
      const int64_t blocks = ceil_div(slices * plan.chunk_filters * length_.points(), kTilePoints);
      const double transforms = is_backward_ ? 3 * steps + (slices > 1 ? 5 : 2.5) : 2 * steps + 1.5;
      // A last wave that is not full runs faster, though not in proportion.
      const double waves = (ceil_div(blocks, resident) + 1.0 * blocks / resident) / 2;
      if (waves * transforms < least) least = waves * transforms, plan.slices = slices;
    }
    if (const int64_t s = knob("CONV_SLICES", 0); s && s <= most) plan.slices = s;
  }

  Segments segments_;
  bool is_backward_;
  RowLength length_;
};

}  // namespace

int64_t least_scratch(const RealProblem& problem) {
  const int64_t taps =
      problem.is_backward ? problem.k_grad.length : std::min(problem.x.length, problem.k.length);
  const int64_t points = std::bit_ceil<uint64_t>(std::max<int64_t>(taps, 256));
  return (problem.is_backward ? 6 : 3) * points * sizeof(Value);
}

std::optional<RealPlan> plan_real(const RealProblem& problem, int sm_count, int64_t scratch_bytes) {
  const std::vector<Assignment> candidates = assignments(problem);
  std::vector<Planner> planners;
  for (const Assignment& assignment : candidates) {
    for (const RowLength length : row_lengths()) {
      if (2 * length.points() < assignment.filter().length) continue;
      const Segments segments(assignment, 2 * length.points());
      if (segments.is_countable()) planners.emplace_back(segments, length);
    }
  }
  std::ranges::stable_sort(planners, {}, &Planner::cost);
  for (const Planner& planner : planners) {
    if (auto plan = planner.plan(sm_count, scratch_bytes)) return plan;
  }
  return std::nullopt;
}

}  // namespace jaxplug::convolution
