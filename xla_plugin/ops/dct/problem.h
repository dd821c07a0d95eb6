// What one call of jaxplug_dct_v1 computes, on any platform.
#pragma once

#include <compare>
#include <cstdint>
#include <string_view>
#include <vector>

#include "xla_plugin/core/array.h"

namespace jaxplug {

// The transform along one axis. x is (outer, input_length, inner) and y is (outer, n, inner), both
// row-major. x counts as zero past input_length, and is not read past n. y[o, k, i] is `scale`
// times the sum over j < n of x[o, j, i] times
//
//   type   cosine                               sine
//   1      2 cos(pi j k / (n - 1))              2 sin(pi (j + 1) (k + 1) / (n + 1))
//   2      2 cos(pi (j + 1/2) k / n)            2 sin(pi (j + 1/2) (k + 1) / n)
//   3      2 cos(pi j (k + 1/2) / n)            2 sin(pi (j + 1) (k + 1/2) / n)
//   4      2 cos(pi (j + 1/2) (k + 1/2) / n)    2 sin(pi (j + 1/2) (k + 1/2) / n)
//
// except at the ends, which are 0 and n - 1 for the cosine of type 1, 0 for the cosines of types
// 2 and 3, and n - 1 for their sines. In types 1 and 3 the term of such a j is multiplied by
// end_weight / 2. In types 1 and 2 the result of such a k is divided by end_weight.
struct DctPass {
  DType precision;  // kF32 or kF64.
  bool sine;
  int type;
  double scale;
  double end_weight;  // 1 as in SciPy, sqrt(2) where it orthogonalizes, or 2 in a transpose.
  int64_t outer;
  int64_t inner;
  int64_t n;
  int64_t input_length;

  // The length of the symmetric signal that the n points stand for.
  int64_t period() const { return 2 * (type != 1 ? n : sine ? n + 1 : n - 1); }

  auto operator<=>(const DctPass&) const = default;
};

// One pass for each axis, the last axis first. The first goes from x to y, and the others from y to
// y. x and y may be one buffer when they have one shape.
using DctProblem = std::vector<DctPass>;

struct DctAttributes {
  int64_t axis;      // The first of the axes,
  int64_t num_axes;  // which are neighbours. Only a single one may be cut or padded.
  bool sine;
  int64_t type;
  std::string_view scale;  // "1", "1/sqrt(n)" or "1/n", of each axis's period.
  int64_t end_weight;      // 0, 1 or 2: a power of sqrt(2).
};

// Throws unless the arguments describe a transform.
DctProblem make_dct_problem(const Array& x, const Array& y, const DctAttributes& attributes);

}  // namespace jaxplug
