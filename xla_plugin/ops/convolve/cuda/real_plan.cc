#include "xla_plugin/ops/convolve/cuda/real_plan.h"

#include <algorithm>
#include <bit>

#include "xla_plugin/ops/convolve/cuda/chunks.h"
#include "xla_plugin/ops/convolve/segments.h"

namespace jaxplug::convolution {
namespace {

constexpr int kSectorBytes = 32;
// The kernels that take strides step through a row in 32 bits.
constexpr int64_t kMaxStride = INT32_MAX / (kThreads * sizeof(float));

// The kernels for clusters and panels are built for Hopper alone.
bool is_hopper(const cuda::Device& device) { return device.capability == 90; }

// Past a team's 4,096 points, no length is more than a fifth above the one before it.
std::vector<RowLength> row_lengths(const cuda::Device& device) {
  std::vector<RowLength> lengths{{4}, {5}, {6}, {7}, {8}};
  for (int bits = 1; is_hopper(device) && bits <= 3; ++bits) lengths.push_back({8, 1, bits});
  for (int bits = 5; bits <= 12; ++bits) {
    const int team = std::min(bits, 8);
    for (const int radix : {9, 10, 12, 14, 16}) lengths.push_back({team, radix, bits - team});
  }
  return lengths;
}

// Rows of one length.
class Candidate {
 public:
  Candidate(const Segments& segments, RowLength length, const cuda::Device& device)
      : segments_(segments), length_(length), device_(&device) {
    // In about picoseconds on an H100.
    double per_point = 1.6 + 0.15 * length.log2_team + length.log2_rest;
    if (segments.adjacent_rows() > 1) per_point += strided_cluster() > 0 ? 1 : 2;
    if (length.has_column_passes()) per_point = 7.5;
    cost = segments.transforms() * length.points() * per_point;
  }

  std::optional<RealPlan> plan(int64_t scratch_bytes, bool is_aligned) const {
    RealPlan plan{.length = length_,
                  .kernel = RowKernel::kContiguous,
                  .cluster = 1,
                  .filters = segments_.filters(),
                  .examples = segments_.examples(),
                  .adjacent_rows = segments_.adjacent_rows(),
                  .examples_first = segments_.examples_first()};
    if (is_aligned && suits_panels(scratch_bytes)) {
      plan.kernel = RowKernel::kPanels;
    } else if (const int blocks = strided_cluster()) {
      plan.kernel = RowKernel::kStridedCluster, plan.cluster = blocks;
    } else if (length_.bins() > 1 && !length_.has_column_passes()) {
      plan.kernel = RowKernel::kLongCluster, plan.cluster = length_.bins();
    }
    for (const Role role : kAllRoles) plan.uses[role] = use(role, plan.kernel);
    if (!divide_into_chunks(plan, device_->sm_count, scratch_bytes)) return std::nullopt;
    return plan;
  }

  double cost;

 private:
  // Ending where the last sample of any row does.
  Rows rows(Role role) const {
    Rows rows = segments_.rows(role);
    if (rows.length > 0) rows.end = std::clamp<int64_t>(rows.length - rows.origin, 1, rows.end);
    return rows;
  }

  bool may_take_strides(int rows) const {
    return is_hopper(*device_) && length_.bins() == 1 && !segments_.examples_first() &&
           segments_.adjacent_rows() % rows == 0 &&
           std::ranges::all_of(segments_.assignment().roles, [](const Samples& samples) {
             return samples.buffer == nullptr || samples.signals->stride <= kMaxStride;
           });
  }

  // The blocks whose rows fill a sector of every array, or 0. Beyond two, their exchange costs more
  // than copying the rows to the scratch and back.
  int strided_cluster() const {
    int rows = std::max(1, kThreads >> length_.log2_team);
    for (const Samples& samples : segments_.assignment().roles) {
      if (samples.buffer) rows = std::max(rows, kSectorBytes / size_of(samples.signals->dtype));
    }
    const int blocks = rows * length_.points() / kTilePoints;
    return blocks <= 2 && may_take_strides(rows) ? blocks : 0;
  }

  // Storing the filters' spectra pays if each is used a few times, and panels are large.
  bool suits_panels(int64_t scratch_bytes) const {
    const int64_t points = length_.points(), filters = segments_.filters().count;
    const int64_t examples = segments_.examples().count;
    if (segments_.assignment().problem->is_backward || length_.bins() > 1 || points < 512 ||
        device_->max_shared_memory < kPanelSharedBytes) {
      return false;
    }
    const int panel_rows = kPanelTiles * kTilePoints / points;
    const auto fits = [&](Role role) {
      const Rows used = rows(role);
      return used.dtype == DType::kF32 && used.end <= points && used.filter_strides[0] == 1;
    };
    return may_take_strides(panel_rows) && fits(kFilter) && fits(kInput) && fits(kOutput) &&
           examples >= 3 && filters * examples / panel_rows >= 2 * device_->sm_count &&
           filters * examples <= kMaxChunkRows &&
           filters * points * size_of(DType::kC64) <= scratch_bytes;
  }

  Use use(Role role, RowKernel kernel) const {
    Use use{segments_.assignment().roles[role].buffer, rows(role)};
    const bool takes_strides = kernel == RowKernel::kStridedCluster || kernel == RowKernel::kPanels;
    const bool is_strided = std::abs(use.rows.stride) > 1;
    if (use.buffer && (length_.has_column_passes() || (is_strided && !takes_strides))) {
      stage(use, length_, use.rows.dtype);
    }
    return use;
  }

  Segments segments_;
  RowLength length_;
  const cuda::Device* device_;
};

}  // namespace

int64_t least_scratch(const RealProblem& problem) {
  const int64_t taps =
      problem.is_backward ? problem.k_grad.length : std::min(problem.x.length, problem.k.length);
  const int64_t points = std::bit_ceil<uint64_t>(std::max<int64_t>(taps, 256));
  return (problem.is_backward ? 6 : 3) * points * sizeof(Value);
}

std::optional<RealPlan> plan_real(const RealProblem& problem, const cuda::Device& device,
                                  int64_t scratch_bytes, bool is_aligned) {
  const std::vector<Assignment> ways = assignments(problem);
  std::vector<Candidate> candidates;
  for (const Assignment& assignment : ways) {
    for (const RowLength length : row_lengths(device)) {
      if (2 * length.points() < assignment.filter().length) continue;
      const Segments segments(assignment, 2 * length.points());
      if (segments.is_countable()) candidates.emplace_back(segments, length, device);
    }
  }
  std::ranges::stable_sort(candidates, {}, &Candidate::cost);
  for (const Candidate& candidate : candidates) {
    if (auto plan = candidate.plan(scratch_bytes, is_aligned)) return plan;
  }
  return std::nullopt;
}

}  // namespace jaxplug::convolution
