#include "xla_plugin/ops/convolve/segments.h"

#include <algorithm>

#include "xla_plugin/core/ceil_div.h"

namespace jaxplug::convolution {
namespace {

// A correlation is a convolution with k read backwards.
Assignment assign_forward(const RealProblem& problem, Role of_x, Role of_k) {
  const Signals &x = problem.x, &k = problem.k, &y = problem.y;
  const int64_t start = problem.correlate ? k.length - 1 - problem.start : problem.start;
  const Reach x_used = reach(x.length, k.length, start, y.length);
  const Reach k_used = reach(k.length, x.length, start, y.length);
  Assignment result{.problem = &problem, .start = start - x_used.begin - k_used.begin};
  result.roles[kOutput] = {&Buffers::y, &y, y.length};
  result.roles[of_x] = {&Buffers::x, &x, x_used.length(), x_used.begin};
  result.roles[of_k] = {&Buffers::k, &k, k_used.length(),
                        problem.correlate ? k.length - 1 - k_used.begin : k_used.begin,
                        problem.correlate ? -1 : 1};
  result.whole = wrap_free_length(x_used.length(), k_used.length(), result.start, y.length);
  return result;
}

Assignment assign_backward(const RealProblem& problem) {
  const auto all = [&](void* Buffers::* buffer, const Signals& signals) {
    return Samples{signals.length > 0 ? buffer : nullptr, &signals, signals.length};
  };
  return {
      &problem,
      {all(&Buffers::k, problem.k), all(&Buffers::y, problem.y),
       all(&Buffers::x_grad, problem.x_grad), all(&Buffers::x, problem.x),
       all(&Buffers::k_grad, problem.k_grad)},
      problem.start,
      wrap_free_length(problem.x.length, problem.k_grad.length, problem.start, problem.y.length)};
}

}  // namespace

std::vector<Assignment> assignments(const RealProblem& problem) {
  if (problem.is_backward) return {assign_backward(problem)};
  return {assign_forward(problem, kInput, kFilter), assign_forward(problem, kFilter, kInput)};
}

Segments::Segments(const Assignment& assignment, int64_t slots, bool overlap)
    : assignment_(&assignment), slots_(slots) {
  const RealProblem& problem = *assignment.problem;
  for (size_t d = 0; d < problem.batch.size(); ++d) {
    (is_filter_axis(d) ? filters_ : signals_) *= problem.batch[d];
  }
  if (!overlap && slots >= assignment.whole) return;
  hop_ = slots - assignment.filter().length + 1;
  segments_ = ceil_div(assignment.covered().length, hop_);
}

double Segments::transforms() const {
  const double each = assignment_->problem->is_backward ? 3 : 2;
  return filters_ * (each - 1 + each * signals_ * segments_);
}

bool Segments::is_filter_axis(size_t d) const {
  return assignment_->filter().signals->batch_strides[d] != 0;
}

Numbering Segments::number(bool of_filters, int64_t count) const {
  const std::vector<int64_t>& batch = assignment_->problem->batch;
  Numbering axes{.rank = 0, .first = 0, .count = static_cast<int>(count)};
  for (size_t d = 0; d < batch.size(); ++d) {
    if (is_filter_axis(d) == of_filters) axes.sizes[axes.rank++] = batch[d];
  }
  axes.rank = std::max(axes.rank + (!of_filters && hop_ > 0), 1);
  return axes;
}

Numbering Segments::filters() const { return number(true, filters_); }
Numbering Segments::examples() const { return number(false, signals_ * segments_); }

int64_t Segments::adjacent_rows() const {
  const RealProblem& problem = *assignment_->problem;
  return problem.y.stride > 1 && !problem.batch.empty() ? problem.batch[0] : 1;
}

bool Segments::examples_first() const {
  return assignment_->problem->batch.empty() || !is_filter_axis(0);
}

// Going forward, the first slots of a segment only lead up to its results. Going backward, the
// cotangent's last slots only follow them, and the signal is cut with no overlap.
void Segments::place(Role role, Rows& rows) const {
  rows.end = slots_;
  if (role == kFilter || role == kSum) return;
  rows.hop = hop_;
  const int64_t start = assignment_->start;
  if (assignment_->problem->is_backward) {
    if (role == kInput) rows.origin = -start;
    if (role != kInput && hop_ > 0) rows.end = hop_;
    return;
  }
  const int64_t overlap = hop_ > 0 ? slots_ - hop_ : 0;
  rows.origin = hop_ > 0 ? start - overlap : std::min<int64_t>(0, start);
  if (role == kInput) return;
  rows.origin -= start;
  rows.begin = overlap;
}

Rows Segments::rows(Role role) const {
  const Samples& samples = assignment_->roles[role];
  if (samples.buffer == nullptr) return {};
  const Signals& signals = *samples.signals;
  Rows rows{.dtype = signals.dtype,
            .stride = signals.stride * samples.direction,
            .length = samples.length};
  place(role, rows);
  rows.offset = samples.first * signals.stride + rows.origin * rows.stride;
  int64_t *filter_stride = rows.filter_strides, *example_stride = rows.example_strides;
  for (size_t d = 0; d < signals.batch_strides.size(); ++d) {
    *(is_filter_axis(d) ? filter_stride++ : example_stride++) = signals.batch_strides[d];
  }
  *example_stride = rows.hop * rows.stride;
  return rows;
}

}  // namespace jaxplug::convolution
