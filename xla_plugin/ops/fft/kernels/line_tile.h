// The layout of kernels that load lines into shared memory, transform them there, and store them,
// with work of their own in the loads and the stores: the cosine and short-time transforms.
#pragma once

#include <type_traits>

#include "xla_plugin/ops/fft/kernels/radices.h"
#include "xla_plugin/ops/fft/kernels/tile.h"

namespace jaxplug::gpu_fft {

// A thread loads and stores the same point of this many lines, which share its index arithmetic
// and its twiddles.
inline constexpr int kGroupLines = 4;

template <class T>
using LineRadices = std::conditional_t<sizeof(T) == sizeof(float),
                                       Radices<16, 8, 10, 4, 20, 12, 15, 6, 5, 9, 7, 3, 2, 11, 13>,
                                       Radices<8, 4, 10, 6, 5, 7, 3, 2, 11, 13>>;

struct LineTile {
  Tile tile;
  Divisor groups;  // Group g has the lines g, g + groups, ... of the tile.
  Divisor lanes;   // The threads that share a group.
  bool across;     // Neighbouring threads take neighbouring groups, as strided data needs.
  const void* twiddles;

  // A thread's group, and the first point that it takes.
  JAXPLUG_INLINE Item share_of(int thread) const {
    const auto [slow, fast] = (across ? groups : lanes).divide(thread);
    return across ? Item{fast, slow} : Item{slow, fast};
  }

  JAXPLUG_INLINE Place stage_place(int s, Item item) const {
    return s == 0 ? tile.first_place(item) : tile.middle_place(tile.stages[s], item);
  }

  // Where in its line a point lies before the transform, and a bin after it.
  JAXPLUG_INLINE int point_place(int point) const {
    const auto [digit, index] = tile.stages[0].span.divide(point);
    return digit * tile.digit_pitch + index;
  }
  JAXPLUG_INLINE int bin_place(int bin) const {
    const auto [r, index] = tile.last.butterflies.divide(bin);
    return tile.last_place({0, index}).first + r;
  }
};

}  // namespace jaxplug::gpu_fft
