#include "xla_plugin/ops/convolve_2d/problem.h"

#include "xla_plugin/core/batch.h"
#include "xla_plugin/core/ceil_div.h"
#include "xla_plugin/core/error.h"

namespace jaxplug::convolve_2d {
namespace {

Images images_of(const Array& array, const Array& y) {
  const DType dtype = array.dtype;
  const bool is_real = dtype == DType::kF16 || dtype == DType::kBF16 || dtype == DType::kF32;
  require(y.dtype == DType::kC64 ? dtype == DType::kC64 : is_real, array.name,
          " must be float16, bfloat16 or float32, or else all arrays complex64");
  require(array.rank() == y.rank(), array.name, " has rank ", array.rank(), " but y has rank ",
          y.rank());
  for (int64_t size : array.shape.last(2)) {
    require(size >= 1 && size <= kMaxLength, array.name, " has shape ", ShapeText{array.shape},
            ", but its last two sizes must be from 1 to ", kMaxLength);
  }
  const Batch batch(y.shape, y.rank() - 2);
  Images images{static_cast<char*>(array.data), dtype, {}};
  for (size_t i = 0; i < batch.rank(); ++i) {
    require(array.shape[i] >= 1 || y.shape[i] == 0, array.name, " is empty on axis ", i,
            ", where y has size ", y.shape[i]);
    images.strides[i] = batch.stride(array.shape, i);
  }
  return images;
}

Cut cut(const Axis& axis, int32_t tile) {
  // A single tile may wrap around, as long as that spoils none of the results.
  const int32_t overlap = axis.taps - 1;
  const int32_t origin = std::min(axis.start, std::max(0, axis.start - overlap));
  const int32_t skip = axis.start - origin;
  const bool is_unspoiled = skip == overlap || axis.samples - origin + overlap - skip <= tile;
  if (is_unspoiled && skip + axis.length <= tile) return {origin, skip, axis.length, 1};
  const int32_t step = tile - overlap;
  return {axis.start - overlap, overlap, step, static_cast<int32_t>(ceil_div(axis.length, step))};
}

}  // namespace

Problem make_problem(const Array& x, const Array& k, const Array& y, int64_t row_start,
                     int64_t column_start) {
  require(y.rank() >= 2 && y.rank() <= kMaxBatchRank + 2, "y must have from 2 to ",
          kMaxBatchRank + 2, " axes, but has shape ", ShapeText{y.shape});
  Problem problem{.batch_rank = static_cast<int32_t>(y.rank() - 2),
                  .x = images_of(x, y),
                  .k = images_of(k, y),
                  .y = images_of(y, y),
                  .examples = element_count(y.shape.first(y.rank() - 2)),
                  .filters = 1};
  const auto axis_at = [&](int64_t i, int64_t start) {
    require(k.shape[i] <= kMaxTaps, "k has shape ", ShapeText{k.shape},
            ", but its last two sizes may be at most ", kMaxTaps);
    require(start >= -kMaxLength && start <= kMaxLength, "a start of ", start, " is beyond ",
            kMaxLength);
    return Axis{static_cast<int32_t>(x.shape[i]), static_cast<int32_t>(k.shape[i]),
                static_cast<int32_t>(start), static_cast<int32_t>(y.shape[i])};
  };
  problem.rows = axis_at(y.rank() - 2, row_start);
  problem.columns = axis_at(y.rank() - 1, column_start);
  for (int i = 0; i < problem.batch_rank; ++i) {
    problem.batch[i] = y.shape[i];
    if (problem.k.strides[i] != 0) problem.filters *= y.shape[i];
  }
  const bool has_data = problem.examples > 0 && y.data != nullptr;
  require(!has_data || (y.data != x.data && y.data != k.data), "y must not alias an operand");
  return problem;
}

Tiling make_tiling(const Problem& problem, int32_t rows, int32_t columns) {
  if (problem.y.dtype != DType::kC64) rows *= 2;
  if (problem.rows.taps > rows || problem.columns.taps > columns) return {};
  return {cut(problem.rows, rows), cut(problem.columns, columns)};
}

}  // namespace jaxplug::convolve_2d
