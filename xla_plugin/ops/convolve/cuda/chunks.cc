#include "xla_plugin/ops/convolve/cuda/chunks.h"

#include <algorithm>
#include <limits>

#include "xla_plugin/core/ceil_div.h"

namespace jaxplug::convolution {
namespace {

// Between the passes over a long row, the output takes the input's place.
bool works_in_place(const RealPlan& plan, Role role) {
  return role == kOutput && plan.length.has_column_passes();
}

// How many of `each` bytes fit the room: at least 1, and at most `most`.
int64_t fitting(int64_t room, int64_t each, int64_t most) {
  return each == 0 ? most : std::clamp<int64_t>(room / each, 1, most);
}

// At most `most`, in multiples of `group` if possible, such that the last chunk is not small.
int64_t evened(int64_t count, int64_t group, int64_t most) {
  if (most >= count || most < group) return most;
  const int64_t chunks = ceil_div(count, most / group * group);
  return ceil_div(ceil_div(count, chunks), group) * group;
}

// Takes all the examples of some filters if that fits. But neighbours in memory come first, so that
// chunks do not share sectors.
bool choose_chunks(RealPlan& plan, int64_t bytes, int64_t sum_bytes) {
  const int64_t filters = plan.filters.count, examples = plan.examples.count;
  int64_t per_example = 0, per_filter = plan.uses[kFilter].row_bytes();
  for (const Role role : {kInput, kOutput, kPrimal}) {
    if (!works_in_place(plan, role)) per_example += plan.uses[role].row_bytes();
  }
  const bool may_stage_sum =
      per_example > 0 || plan.uses[kSum].pitch > 0 || examples > kMaxChunkRows;
  if (may_stage_sum) per_filter += 2 * sum_bytes;
  if (per_filter + per_example > bytes) return false;
  // With few filters the slices need room too.
  if (plan.is_backward() && filters * plan.length.points() < 256 * kTilePoints) {
    bytes = std::max(bytes - bytes / 4, per_filter + per_example);
  }

  const int64_t group = std::min<int64_t>(plan.adjacent_rows, 32);
  const int64_t least_filters =
      plan.examples_first || per_example == 0 ? 1 : fitting(bytes, per_filter + per_example, group);
  plan.chunk_examples = evened(examples, plan.examples_first ? group : 1,
                               fitting(bytes / least_filters - per_filter, per_example,
                                       std::min(examples, kMaxChunkRows / least_filters)));
  plan.chunk_filters = evened(filters, plan.examples_first ? 1 : group,
                              fitting(bytes, per_filter + plan.chunk_examples * per_example,
                                      std::min(filters, kMaxChunkRows / plan.chunk_examples)));
  return true;
}

// Places all but the sums, and returns the bytes that this takes.
int64_t lay_out(RealPlan& plan) {
  int64_t offset = 0;
  for (const Role role : {kFilter, kInput, kOutput, kPrimal}) {
    Use& use = plan.uses[role];
    use.scratch_offset = works_in_place(plan, role) ? plan.uses[kInput].scratch_offset : offset;
    if (works_in_place(plan, role)) continue;
    offset += use.row_bytes() * plan.chunk_filters * (role == kFilter ? 1 : plan.chunk_examples);
  }
  return offset;
}

// More slices fill the GPU more evenly, but each transforms the filter again.
int choose_slices(const RealPlan& plan, int sm_count, int64_t most) {
  const bool backward = plan.is_backward();
  const int64_t resident = sm_count * (backward ? kResidentBackward : kResidentForward);
  double least = std::numeric_limits<double>::infinity();
  int best = 1;
  for (int64_t wanted = 1; wanted <= std::min(most, 32 * resident); wanted += 1 + wanted / 8) {
    const int64_t steps = ceil_div(plan.chunk_examples, wanted);
    const int64_t slices = ceil_div(plan.chunk_examples, steps);
    const int64_t blocks =
        ceil_div(slices * plan.chunk_filters * plan.length.points(), kTilePoints);
    const double transforms = backward ? 3 * steps + (slices > 1 ? 5 : 2.5) : 2 * steps + 1.5;
    // A last wave that is not full runs faster, though not in proportion.
    const double waves = (ceil_div(blocks, resident) + 1.0 * blocks / resident) / 2;
    if (waves * transforms < least) least = waves * transforms, best = slices;
  }
  return best;
}

}  // namespace

void stage(Use& use, RowLength length, DType dtype) {
  use.pitch = length.has_column_passes() ? length.points() : ceil_div(use.rows.end, 64) * 64;
  use.staged_dtype = length.has_column_passes() ? DType::kC64 : dtype;
}

bool divide_into_chunks(RealPlan& plan, int sm_count, int64_t scratch_bytes) {
  // The filter's gradient, if it is summed from terms.
  Use total = plan.uses[kSum];
  if (plan.is_backward()) stage(total, plan.length, DType::kF32);
  if (!choose_chunks(plan, scratch_bytes, total.row_bytes())) return false;

  const int64_t used = lay_out(plan), slice_bytes = plan.chunk_filters * total.row_bytes();
  const int64_t room = scratch_bytes - used - slice_bytes;
  plan.slices = choose_slices(plan, sm_count, fitting(room, slice_bytes, plan.chunk_examples));
  if (plan.is_backward() && (plan.slices > 1 || plan.chunk_examples < plan.examples.count)) {
    plan.uses[kSum] = total;
    plan.terms_offset = used + slice_bytes;
  }
  plan.uses[kSum].scratch_offset = used;
  return true;
}

}  // namespace jaxplug::convolution
