// Cuts the lines of an (outer, length, inner) array into panels that are loaded into lanes
// together.
#pragma once

#include <algorithm>
#include <cstdint>
#include <tuple>

#include "xla_plugin/ops/fft/cpu/move_kernels.h"
#include "xla_plugin/ops/fft/cpu/tasks.h"

namespace jaxplug::cpu {

// Columns are cut slab by slab; narrower lines are numbered straight through.
class LinePanels {
 public:
  // A group, which is one vector of lines, takes group_bytes in the work buffer. With no executor,
  // the array is in the calling thread's cache.
  LinePanels(int64_t outer, int64_t inner, int lanes, int64_t group_bytes, const Executor* executor)
      : inner_(inner),
        group_bytes_(group_bytes),
        are_columns_(inner >= lanes),
        slabs_(are_columns_ ? outer : 1),
        width_(are_columns_ ? inner : outer * inner),
        groups_(choose_groups(ceil_div(outer * inner, lanes), executor)),
        panels_(std::max<int64_t>(width_, lanes), lanes, groups_),
        max_groups_(std::min(groups_ + 1, ceil_div(width_, lanes))) {}

  bool are_columns() const { return are_columns_; }
  int64_t count() const { return slabs_ * panels_.count(); }
  int64_t lines_each() const { return panels_.width(0); }
  // The last panel takes the remainder. This also holds for an array with a smaller `outer`.
  int64_t max_groups() const { return max_groups_; }

  template <class Data>
  Lines<Data> lines(int64_t index, Data* array, int64_t length, int parts) const {
    const int64_t slab = index / panels_.count(), panel = index % panels_.count();
    return {array,
            length,
            inner_,
            parts,
            slab * width_ + panels_.begin(panel),
            std::min(panels_.width(panel), width_)};
  }

  template <class Data>
  static Data* first_number(const Lines<Data>& lines) {
    const int64_t column = lines.first % lines.inner;
    return lines.data + ((lines.first - column) * lines.length + column) * lines.parts;
  }

  // What to fetch of the next panel: the first `used` numbers of its lines, and its result.
  // Nothing, if that would push the present panel out of the cache.
  template <class T>
  Lookahead next(const Lines<const T>& source, int64_t used, const Lines<T>& target) const {
    if (std::min(groups_, max_groups_) * group_bytes_ >= 2 * kPanelBytes) return {};
    if (source.data == target.data) return {{stream_of(source, used)}};
    return {{stream_of(source, used), stream_of(target, target.length)}};
  }

 private:
  // Only columns that come from memory gain from a panel that outgrows the L1 cache.
  int64_t choose_groups(int64_t in_all, const Executor* executor) const {
    if (!are_columns_) return std::max<int64_t>(1, (8 << 10) / group_bytes_);
    if (!executor) return std::max<int64_t>(1, (32 << 10) / group_bytes_);
    return std::clamp<int64_t>(in_all / executor->num_threads(), 1, groups_per_panel(group_bytes_));
  }

  // Narrow columns are taken as rows, which covers about the same memory.
  template <class Data>
  LineStream stream_of(const Lines<Data>& lines, int64_t used) const {
    const auto [run, runs, stride] = are_columns_ ? std::tuple(lines.count, used, lines.inner)
                                                  : std::tuple(used, lines.count, lines.length);
    return lines_of(first_number(lines), run * lines.parts, runs, stride * lines.parts);
  }

  int64_t inner_, group_bytes_;
  bool are_columns_;
  int64_t slabs_, width_, groups_;
  Panels panels_;
  int64_t max_groups_;
};

}  // namespace jaxplug::cpu
