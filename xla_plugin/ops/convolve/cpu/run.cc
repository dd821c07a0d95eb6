#include "xla_plugin/ops/convolve/cpu/run.h"

#include <algorithm>
#include <utility>

#include "xla_plugin/cpu/huge_pages.h"
#include "xla_plugin/ops/convolve/cpu/direct_kernel.h"
#include "xla_plugin/ops/convolve/cpu/filtering.h"

namespace jaxplug::cpu {
namespace {

template <class T>
void run(const ConvolveProblem& problem, const T* x, const T* k, T* y, Executor& executor) {
  const int parts = problem.is_complex ? 2 : 1;
  const int64_t rows = problem.rows(), row_size = problem.y_length * parts;
  if (rows == 0 || row_size == 0) return;
  advise_huge_pages(y, rows * row_size * sizeof(T));

  // Outside the full result, y is zero.
  const int64_t start = problem.window_start();
  const int64_t full_length = problem.x_length + problem.k_length - 1;
  const int64_t first = std::clamp<int64_t>(-start, 0, problem.y_length);
  const int64_t last = std::clamp(full_length - start, first, problem.y_length);
  if (last - first < problem.y_length) std::fill_n(y, rows * row_size, T{0});
  if (first == last) return;

  const int64_t end = start + last;
  Filtering<T> filtering{
      .problem = problem,
      .signal = {x, problem.x_rows, problem.x_length, std::min(problem.x_length, end), parts, false,
                 &ConvolveProblem::x_row},
      .filter = {k, problem.k_rows, problem.k_length, std::min(problem.k_length, end), parts,
                 problem.correlate, &ConvolveProblem::k_row},
      .begin = start + first,
      .count = last - first,
      .window = y + first * parts};
  if (filtering.filter.length > filtering.signal.length) {
    std::swap(filtering.signal, filtering.filter);
  }
  const int64_t max_direct_taps = problem.is_complex ? kMaxDirectComplexTaps : kMaxDirectRealTaps;
  filtering.filter.length <= max_direct_taps ? filter_directly(filtering, executor)
                                             : filter_by_overlap_save(filtering, executor);
}

}  // namespace

void convolve(const ConvolveProblem& problem, const void* x, const void* k, void* y,
              Executor& executor) {
  const auto run_as = [&]<class T>(T* result) {
    run(problem, static_cast<const T*>(x), static_cast<const T*>(k), result, executor);
  };
  problem.precision == DType::kF32 ? run_as(static_cast<float*>(y))
                                   : run_as(static_cast<double*>(y));
}

}  // namespace jaxplug::cpu
