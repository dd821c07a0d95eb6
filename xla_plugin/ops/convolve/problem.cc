#include "xla_plugin/ops/convolve/problem.h"

#include <algorithm>

#include "xla_plugin/core/batch.h"
#include "xla_plugin/core/error.h"

namespace jaxplug {
namespace {

using BatchAxis = ConvolveProblem::BatchAxis;

void check_operand(const Array& operand, const Array& y) {
  const std::string_view name = operand.name;
  check_signal(operand);
  require(operand.dtype == y.dtype, name, " and y must have the same dtype");
  require(operand.rank() == y.rank(), name, " has rank ", operand.rank(), " but y has rank ",
          y.rank());
  require(operand.shape.back() >= 1 && operand.shape.back() <= kMaxSignalLength, name,
          " has length ", operand.shape.back(), "; it must be from 1 to ", kMaxSignalLength);
  for (int64_t d = 0; d + 1 < y.rank(); ++d) {
    require(operand.shape[d] >= 1 || y.shape[d] == 0, name, " is empty on axis ", d,
            ", where y has size ", y.shape[d]);
  }
}

int64_t operand_row(const std::vector<BatchAxis>& batch, int64_t BatchAxis::* stride, int64_t row) {
  int64_t result = 0;
  for (auto axis = batch.rbegin(); axis != batch.rend(); ++axis) {
    result += row % axis->size * (*axis).*stride;
    row /= axis->size;
  }
  return result;
}

// Puts `outer` before the axes in `batch`.
void prepend(std::vector<BatchAxis>& batch, const BatchAxis& outer) {
  if (outer.size == 1) return;
  if (!batch.empty()) {
    BatchAxis& inner = batch.front();
    if (outer.x_stride == inner.x_stride * inner.size &&
        outer.k_stride == inner.k_stride * inner.size) {
      inner.size *= outer.size;
      return;
    }
  }
  batch.insert(batch.begin(), outer);
}

}  // namespace

int64_t ConvolveProblem::rows() const {
  int64_t count = 1;
  for (const BatchAxis& axis : batch) count *= axis.size;
  return count;
}

int64_t ConvolveProblem::x_row(int64_t row) const {
  return operand_row(batch, &BatchAxis::x_stride, row);
}

int64_t ConvolveProblem::k_row(int64_t row) const {
  return operand_row(batch, &BatchAxis::k_stride, row);
}

Reach reach(int64_t length, int64_t other_length, int64_t start, int64_t count) {
  return {std::max<int64_t>(0, start - other_length + 1), std::min(length, start + count)};
}

int64_t wrap_free_length(int64_t x_length, int64_t k_length, int64_t start, int64_t count) {
  return std::max({x_length, k_length, count, start + count, x_length + k_length - 1 - start});
}

ConvolveProblem make_convolve_problem(const Array& x, const Array& k, const Array& y, int64_t start,
                                      bool correlate) {
  require(y.rank() >= 1, "y must have at least one axis");
  check_operand(x, y);
  check_operand(k, y);
  require(start >= 0 && start <= kMaxSignalLength, "start is ", start, "; it must be from 0 to ",
          kMaxSignalLength);

  const Batch batch(y.shape, y.rank() - 1);
  ConvolveProblem problem{.precision = real_type(y.dtype),
                          .is_complex = is_complex(y.dtype),
                          .correlate = correlate,
                          .x_length = x.shape.back(),
                          .k_length = k.shape.back(),
                          .y_length = y.shape.back(),
                          .start = start,
                          .x_rows = batch.entries(x.shape),
                          .k_rows = batch.entries(k.shape),
                          .batch = {}};
  for (size_t d = batch.rank(); d-- > 0;) {
    prepend(problem.batch, {y.shape[d], batch.stride(x.shape, d), batch.stride(k.shape, d)});
  }
  return problem;
}

}  // namespace jaxplug
