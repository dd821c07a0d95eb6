#include "xla_plugin/ops/dct/problem.h"

#include <numbers>

#include "xla_plugin/core/error.h"
#include "xla_plugin/ops/fft/problem.h"

namespace jaxplug {

DctProblem make_dct_problem(const Array& x, const Array& y, const DctAttributes& attributes) {
  const auto& [axis, num_axes, sine, type, scale, end_weight] = attributes;
  require(x.dtype == DType::kF32 || x.dtype == DType::kF64, "x must be float32 or float64");
  require(x.dtype == y.dtype, "x and y must have the same type");
  require(x.rank() == y.rank(), "x has rank ", x.rank(), " but y has rank ", y.rank());
  require(axis >= 0 && axis < x.rank(), "axis ", axis, " is out of range for rank ", x.rank());
  require(num_axes >= 1 && num_axes <= x.rank() - axis, "num_axes is ", num_axes,
          "; it must be from 1 to ", x.rank() - axis);
  require(type >= 1 && type <= 4, "type is ", type, "; it must be 1, 2, 3 or 4");
  require(end_weight >= 0 && end_weight <= 2, "end_weight is ", end_weight,
          "; it must be 0, 1 or 2");
  for (int64_t d = 0; d < x.rank(); ++d) {
    require(x.shape[d] == y.shape[d] || (d == axis && num_axes == 1), "x has size ", x.shape[d],
            " on axis ", d, " but y has size ", y.shape[d]);
  }
  require(x.data == nullptr || x.data != y.data || x.shape[axis] == y.shape[axis] ||
              element_count(x.shape) == 0 || element_count(y.shape) == 0,
          "y may alias x only if they have one shape");

  constexpr double kEndWeights[] = {1, std::numbers::sqrt2, 2};
  const int64_t least = type == 1 && !sine ? 2 : 1;
  DctProblem problem;
  for (int64_t d = axis + num_axes - 1; d >= axis; --d) {
    require(y.shape[d] >= least && y.shape[d] <= kMaxSignalLength / 2, "the transform length is ",
            y.shape[d], "; it must be from ", least, " to ", kMaxSignalLength / 2);
    DctPass& pass = problem.emplace_back(DctPass{.precision = x.dtype,
                                                 .sine = sine,
                                                 .type = static_cast<int>(type),
                                                 .end_weight = kEndWeights[end_weight],
                                                 .outer = element_count(y.shape.first(d)),
                                                 .inner = element_count(y.shape.subspan(d + 1)),
                                                 .n = y.shape[d],
                                                 .input_length = x.shape[d]});
    pass.scale = scale_factor(scale, pass.period());
  }
  return problem;
}

}  // namespace jaxplug
