// The tables and the algorithm for transforms of one length.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "xla_plugin/cpu/executor.h"
#include "xla_plugin/ops/fft/cpu/pass_kernels.h"
#include "xla_plugin/ops/fft/problem.h"

namespace jaxplug::cpu {

// Immutable, so any number of threads may run one at once.
template <class T>
class FftPlan {
 public:
  virtual ~FftPlan() = default;

  // `problem` has the plan's length, and is real if the plan is.
  virtual void run(const FftProblem& problem, const T* x, T* y, Executor& executor) const = 0;

  // For a step of a larger job: runs on the calling thread, with `work` aligned and of work_size.
  // It fetches what `ahead` names while it computes, or its own next lines if that is null.
  virtual void run_alone(const FftProblem& problem, const T* x, T* y, T* work,
                         Lookahead* ahead) const = 0;
  // In scalars. It is also enough for a problem with a smaller `outer`.
  virtual int64_t work_size(const FftProblem& problem) const = 0;
  // Any number of lines up to a multiple of this takes the same time.
  virtual int lines_at_once() const = 0;

  virtual size_t bytes() const = 0;
};

// Puts a different line of the array in each SIMD lane.
template <class T>
std::unique_ptr<FftPlan<T>> make_lane_plan(int64_t n, bool is_real);

// Transforms one line at a time, across all lanes and, if need be, all threads.
template <class T>
std::unique_ptr<FftPlan<T>> make_row_plan(int64_t n, bool is_real);

// A real transform of even length is a complex one of half the length. An odd one is computed as
// a complex one: packing two lines into one would let each spoil the other's precision.
inline bool is_packed(int64_t n, bool is_real) { return is_real && n % 2 == 0; }
inline int64_t complex_length(int64_t n, bool is_real) { return is_packed(n, is_real) ? n / 2 : n; }

inline bool is_done(const Lookahead& ahead) {
  const auto is_spent = [](const LineStream& s) { return s.next >= s.run_end && s.runs_left == 0; };
  return is_spent(ahead.streams[0]) && is_spent(ahead.streams[1]);
}

inline int input_parts(const FftProblem& problem) {
  return problem.kind == FftKind::kRealToComplex ? 1 : 2;
}

inline int output_parts(const FftProblem& problem) {
  return problem.kind == FftKind::kComplexToReal ? 1 : 2;
}

// The numbers of each input line that the transform reads.
inline int64_t used_input_length(const FftProblem& problem) {
  const int64_t wanted = problem.kind == FftKind::kComplexToReal ? problem.n / 2 + 1 : problem.n;
  return problem.input_length < wanted ? problem.input_length : wanted;
}

// An inverse transform conjugates its input and its output.
template <class T>
T input_im_sign(const FftProblem& problem) {
  return problem.inverse ? -1 : 1;
}

template <class T>
PartScale<T> output_scale(const FftProblem& problem, double factor = 1) {
  const T scale = static_cast<T>(problem.scale * factor);
  return {scale, scale * input_im_sign<T>(problem)};
}

}  // namespace jaxplug::cpu
