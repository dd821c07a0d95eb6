// Takes a transform of several axes through memory once. A slab is all that shares one index along
// the leading axes, and one thread takes it through every pass while it is in the cache.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "xla_plugin/ops/fft/cpu/lookahead.h"
#include "xla_plugin/ops/fft/cpu/tasks.h"

namespace jaxplug::cpu {

template <class T>
class Slabs {
 public:
  // `passes` have an `outer` and an `inner`, and go from the last axis to the first. x_size and
  // y_size count the scalars of the whole arrays.
  template <class Pass>
  Slabs(const std::vector<Pass>& passes, int64_t x_size, int64_t y_size, const Executor& executor) {
    int64_t least_lines = passes[0].outer * passes[0].inner;
    for (size_t count = 2; count <= passes.size(); ++count) {
      const Pass& pass = passes[count - 1];
      const int64_t size = std::max(x_size, y_size) / pass.outer;
      if (size > kMaxSize || prefers_inner_threads(executor, pass.outer, size / 2)) break;
      least_lines = std::min(least_lines, pass.outer * pass.inner);
      passes_ = count;
      count_ = pass.outer;
      x_size_ = x_size / count_;
      y_size_ = y_size / count_;
      const int64_t to_fill_lanes = ceil_div(kLeastLines, least_lines / count_);
      at_once_ = std::max(kLeastSize / size, std::min(to_fill_lanes, kMaxFetchedSize / size));
      at_once_ = std::clamp<int64_t>(at_once_, 1, count_);
    }
  }

  // How many of the passes run on slabs: none, or the first two or more.
  size_t passes() const { return passes_; }
  // The scalars of x that one call of the body gets, at most.
  int64_t max_input_size() const { return at_once_ * x_size_; }

  // The part of a pass that covers this many slabs, by default the most that the body gets.
  template <class Pass>
  Pass part(Pass pass, int64_t slabs = 0) const {
    pass.outer = pass.outer / count_ * (slabs ? slabs : at_once_);
    return pass;
  }

  // Calls body(slabs, x, y, work, ahead_for) on runs of slabs. ahead_for(i) is for the i-th pass
  // that the body runs.
  template <class Body>
  void for_each(const T* x, T* y, int64_t work_size, Executor& executor, const Body& body) const {
    const int64_t size = at_once_ * std::max(x_size_, y_size_);
    const auto run = [&](int64_t begin, int64_t end, T* work) {
      for (int64_t first = begin * at_once_; first < std::min(count_, end * at_once_);) {
        const int64_t slabs = std::min(at_once_, count_ - first), next = first + slabs;
        const int64_t coming = std::min(at_once_, std::min(count_, end * at_once_) - next);
        // The first pass fetches the next result's memory, and the others the next input.
        Lookahead result{{lines_of(y + next * y_size_, x == y ? 0 : coming * y_size_)}};
        Lookahead input{{lines_of(x + next * x_size_, coming * x_size_)}};
        body(slabs, x + first * x_size_, y + first * y_size_, work, [&](size_t pass) {
          return size > kMaxFetchedSize ? nullptr : pass == 0 ? &result : &input;
        });
        first = next;
      }
    };
    parallel_ranges<T>(executor, ceil_div(count_, at_once_), size, work_size, run);
  }

 private:
  // In scalars: a thread's share of the last cache, what leaves room in the L2 cache for the next
  // slabs, and what pays for starting a pass.
  static constexpr int64_t kMaxSize = (4 << 20) / sizeof(T);
  static constexpr int64_t kMaxFetchedSize = (128 << 10) / sizeof(T);
  static constexpr int64_t kLeastSize = (16 << 10) / sizeof(T);
  static constexpr int64_t kLeastLines = 64;

  size_t passes_ = 0;
  int64_t count_ = 0;
  int64_t at_once_ = 0;
  int64_t x_size_ = 0, y_size_ = 0;  // Of one slab.
};

}  // namespace jaxplug::cpu
