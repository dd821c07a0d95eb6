// Checks the arrays of the recurrence targets, and turns them into a problem.
#pragma once

#include "xla_plugin/core/array.h"
#include "xla_plugin/ops/recurrence/problem.h"

namespace jaxplug::recurrence {

// Time is axis `axis` of each shape, and the data are row-major once that axis is moved to
// `memory_axis`. XLA splits only leading axes among devices, so a sharded program lists time last
// and leaves it where it is in memory.
struct Time {
  int64_t axis;
  int64_t memory_axis;
  bool reverse;
};

enum class Types {
  kUniform,  // All arrays have one element type.
  kMixed,    // Each is float16, bfloat16 or float32.
};

// Both throw unless the arguments fit together.
//
// `a` has the result's rank, and on each axis the result's size or 1. Except in time, a size in
// between counts as 1, and index 0 is read: a partitioned program may hand over equal copies.
// `initial` has the result's shape with one step, or no elements for zeros.
Problem make_forward(const Array& a, const Array& b, const Array& initial, const Array& h,
                     Time time, Types types = Types::kUniform);

// `a_grad` has the shape of `b_grad` whatever that of `a`, and `initial_grad` that of `initial`.
// Either is skipped if it has no elements, and without `a_grad`, `h` is not read.
Problem make_backward(const Array& a, const Array& h_grad, const Array& initial, const Array& h,
                      const Array& b_grad, const Array& a_grad, const Array& initial_grad,
                      Time time, Types types = Types::kUniform);

}  // namespace jaxplug::recurrence
