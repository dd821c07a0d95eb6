// The FFT's steps between passes: into and out of lanes, and between real and complex spectra.
// Work buffers and tables are as in pass_kernels.h.
#pragma once

#include <cstdint>

#include "xla_plugin/ops/fft/cpu/pass_kernels.h"

namespace jaxplug::cpu {

// Lines `first` to `first + count` along the middle axis of an (outer, length, inner) array,
// numbered in memory order. Each vector of lines is a group.
template <class T>
struct Lines {
  T* data;
  int64_t length;
  int64_t inner;
  int parts;  // Scalars in a number: 1 or 2.
  int64_t first;
  int64_t count;
};

// The step between the two phases of a transform of rows * columns points, for one group of
// columns. Bin k of column c is multiplied by exp(-2 pi i k c / (rows * columns)).
template <class T>
struct Transposition {
  const T* source;  // The transformed group, with bin k at order[k].
  const int32_t* order;
  int64_t rows;
  const T* lane_twiddles;   // A vector for each k.
  const T* group_twiddles;  // A further scalar factor for each k, or null.
  T* target;                // The group's first column in the first group of rows.
  int64_t pitch;            // Elements from one group of rows to the next.
};

// Relates bins k and half - k of a real signal's spectrum to those of the complex signal that has
// its even samples as real parts and its odd samples as imaginary parts.
template <class T>
struct Fold {
  int64_t half;
  const T* twiddles;  // i exp(-pi i k / half) for k up to half / 2.
  T direction;        // -1 gives twice the real signal's spectrum; 1 starts from it.
};

template <class T>
struct MoveKernels {
  // Which of the adjacent columns of a panel's group a lane holds.
  int (*lane_item)(int lane);

  // Copies the first `scalars` of each line into groups that are `pitch` elements apart. Counting
  // real vectors, scalar s goes to s * spread. Imaginary parts are multiplied by im_sign.
  void (*load_lines)(const Lines<const T>& lines, int64_t scalars, T im_sign, T* data,
                     int64_t pitch, int spread);
  // Fills the lines, taking scalar s from the real vector slots[s].
  void (*store_lines)(const T* data, int64_t pitch, const int32_t* slots, PartScale<T> scale,
                      const Lines<T>& lines);

  // Multiplies by the twiddle factors and transposes, so that lanes change from columns to rows.
  void (*twiddle_and_transpose)(const Transposition<T>& step, Lookahead& ahead);

  // Folds half + 1 elements in place. Bin k is at order[k], or at k if order is null.
  void (*fold_lanes)(const Fold<T>& fold, T* data, const int32_t* order);
  // Folds bins `begin` to `end`, at most half / 2 + 1, of an interleaved row, and their mirrors.
  void (*fold_row)(const Fold<T>& fold, const T* source, T im_sign, T* target, PartScale<T> scale,
                   int64_t begin, int64_t end);

  // Conjugates the elements at `count` positions.
  void (*conjugate)(T* data, const int32_t* positions, int64_t count);

  // The products of `count` interleaved numbers, a's imaginary parts first multiplied by im_sign.
  void (*multiply)(const T* a, T im_sign, const T* b, T* target, PartScale<T> scale, int64_t count);
};

JAXPLUG_SIMD_DECLARE(template <class T> const MoveKernels<T>& move_kernels();)

template <class T>
const MoveKernels<T>& best_move_kernels() {
  return JAXPLUG_SIMD_SELECT(move_kernels<T>());
}

}  // namespace jaxplug::cpu
