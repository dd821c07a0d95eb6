// Cuts a real problem into rows: cyclic convolutions of one length, with overlap if there are
// several to a signal. Both platforms' plans start from here.
#pragma once

#include <array>
#include <vector>

#include "xla_plugin/ops/convolve/kernels/rows.h"
#include "xla_plugin/ops/convolve/real_problem.h"

namespace jaxplug::convolution {

// The samples of an array that matter, in the order in which they do.
struct Samples {
  void* Buffers::* buffer = nullptr;  // Null for a role that the call lacks.
  const Signals* signals = nullptr;
  int64_t length = 0;
  int64_t first = 0;
  int64_t direction = 1;
};

// A problem's arrays in their roles.
struct Assignment {
  const RealProblem* problem;
  std::array<Samples, kRoles> roles;
  int64_t start;  // Going forward, of the output in the full convolution. It may be negative.
  int64_t whole;  // The fewest slots of a row that holds a whole signal.

  const Samples& filter() const { return roles[problem->is_backward ? kSum : kFilter]; }
  // The array whose samples the segments share out.
  const Samples& covered() const { return roles[problem->is_backward ? kPrimal : kOutput]; }
  // Whether no sample meets a tap in the output, which is then zero and has no rows.
  bool is_zero() const { return roles[kInput].length <= 0 || filter().length <= 0; }
};

// Going forward, either operand can be the filter.
std::vector<Assignment> assignments(const RealProblem& problem);

class Segments {
 public:
  // Rows have `slots` slots, at least as many as the filter has taps. They overlap if they are too
  // short for a whole signal, or if `overlap` asks for it.
  Segments(const Assignment& assignment, int64_t slots, bool overlap = false);

  const Assignment& assignment() const { return *assignment_; }
  int64_t slots() const { return slots_; }

  // Whether the rows are few enough to be numbered. If not, only `transforms` may be called.
  bool is_countable() const { return segments_ <= kMaxRows / signals_; }
  // How many it takes, if each filter is transformed once.
  double transforms() const;

  Numbering filters() const;
  Numbering examples() const;
  // How many rows lie side by side in memory, and whether those share their filter.
  int64_t adjacent_rows() const;
  bool examples_first() const;

  // Without their data.
  Rows rows(Role role) const;

 private:
  bool is_filter_axis(size_t d) const;
  Numbering number(bool of_filters, int64_t count) const;
  void place(Role role, Rows& rows) const;

  const Assignment* assignment_;
  int64_t slots_;
  int64_t hop_ = 0;  // Between segments; 0 if a row is a whole signal.
  int64_t filters_ = 1, signals_ = 1, segments_ = 1;  // Signals for each filter.
};

}  // namespace jaxplug::convolution
