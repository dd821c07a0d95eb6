#include "xla_plugin/ops/recurrence/decode.h"

#include <algorithm>
#include <vector>

#include "xla_plugin/core/error.h"

namespace jaxplug::recurrence {
namespace {

bool is_empty(const Array& array) { return std::ranges::count(array.shape, 0) > 0; }

void check_types(std::initializer_list<const Array*> arrays, Time time) {
  for (const Array* array : arrays) {
    require(array->dtype != DType::kS32 && size_of(array->dtype) > 1, array->name,
            " must be float16, bfloat16, float32, float64, complex64 or complex128");
    for (int64_t axis : {time.axis, time.memory_axis}) {
      require(axis >= 0 && axis < array->rank(), "axis ", axis, " is out of range for ",
              array->name, ", of rank ", array->rank());
    }
  }
}

// Checks an array's type against the first result's, and notes in the problem if it differs.
Elements typed(const Array& array, const Array& result, Types types, Problem& problem) {
  if (types == Types::kUniform) {
    require(array.dtype == result.dtype, array.name, " must have the first result's dtype");
  } else {
    require(size_of(array.dtype) <= 4, array.name, " must be float16, bfloat16 or float32");
  }
  if (array.dtype != result.dtype) {
    problem.is_mixed = true;
    problem.dtype = DType::kF32;
  }
  return {array.data, array.dtype};
}

const Array& with_shape(const Array& array, Shape shape) {
  require(std::ranges::equal(array.shape, shape), array.name, " must have shape ", ShapeText{shape},
          ", but has shape ", ShapeText{array.shape});
  return array;
}

// An array with one element a sequence, or null if it has none at all.
Elements per_sequence(const Array& array, const Array& result, Time time, Types types,
                      Problem& problem) {
  if (is_empty(array)) return {};
  std::vector<int64_t> shape(result.shape.begin(), result.shape.end());
  shape[time.axis] = 1;
  return typed(with_shape(array, shape), result, types, problem);
}

// The axis of the shapes that is at `position` in memory.
int64_t axis_at(int64_t position, Time time) {
  if (position == time.memory_axis) return time.axis;
  const int64_t without_time = position - (position > time.memory_axis);
  return without_time + (without_time >= time.axis);
}

Layout layout_of(Shape a, Shape result, Time time) {
  require(a.size() == result.size(), "a must have rank ", result.size(), ", but has shape ",
          ShapeText{a});
  Layout layout{};
  int64_t stored = 1;
  for (int64_t position = std::ssize(result) - 1; position >= 0; --position) {
    const int64_t i = axis_at(position, time);
    const bool is_shared = a[i] != result[i];
    require(!is_shared || a[i] == 1 || (i != time.axis && a[i] > 1 && a[i] < result[i]),
            "a of shape ", ShapeText{a}, " does not broadcast to shape ", ShapeText{result});
    const int64_t stride = is_shared ? 0 : stored;
    stored *= a[i];
    Layout::Run* last = layout.rank > 0 ? &layout.runs[layout.rank - 1] : nullptr;
    if (i == time.axis) {
      layout.time_stride = stride;
    } else if (last && last->stride * last->size == stride) {
      last->size *= result[i];
    } else if (result[i] != 1) {
      require(layout.rank < Layout::kMaxRuns,
              "a alternates between stored and broadcast axes more than ", Layout::kMaxRuns,
              " times; broadcast it along some of them first");
      layout.runs[layout.rank++] = {result[i], stride};
    }
  }
  return layout;
}

}  // namespace

Problem make_forward(const Array& a, const Array& input, const Array& initial, const Array& output,
                     Time time, Types types) {
  check_types({&a, &input, &initial, &output}, time);
  const Shape shape = output.shape;
  Problem problem{.dtype = output.dtype,
                  .descending = time.reverse,
                  .sequences = 1,
                  .length = shape[time.axis],
                  .inner = 1,
                  .a_layout = layout_of(a.shape, shape, time)};
  problem.a = typed(a, output, types, problem);
  problem.input = typed(with_shape(input, shape), output, types, problem);
  problem.initial = per_sequence(initial, output, time, types, problem);
  problem.output = typed(output, output, types, problem);
  for (int64_t position = 0; position < output.rank(); ++position) {
    if (position != time.memory_axis) problem.sequences *= shape[axis_at(position, time)];
    if (position > time.memory_axis) problem.inner *= shape[axis_at(position, time)];
  }
  return problem;
}

Problem make_backward(const Array& a, const Array& h_grad, const Array& initial, const Array& h,
                      const Array& b_grad, const Array& a_grad, const Array& initial_grad,
                      Time time, Types types) {
  Problem problem = make_forward(a, h_grad, initial, b_grad, time, types);
  check_types({&h, &a_grad, &initial_grad}, time);
  problem.backward = true;
  problem.descending = !time.reverse;
  if (!is_empty(a_grad)) {
    problem.a_grad = typed(with_shape(a_grad, b_grad.shape), b_grad, types, problem);
    problem.states = typed(with_shape(h, b_grad.shape), b_grad, types, problem);
  }
  problem.initial_grad = per_sequence(initial_grad, b_grad, time, types, problem);
  return problem;
}

}  // namespace jaxplug::recurrence
