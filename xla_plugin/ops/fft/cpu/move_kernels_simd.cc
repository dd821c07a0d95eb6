#include "xla_plugin/ops/fft/cpu/butterfly.h"
#include "xla_plugin/ops/fft/cpu/move_kernels.h"
#include "xla_plugin/ops/fft/cpu/prefetcher.h"

namespace jaxplug::cpu::JAXPLUG_SIMD {
namespace {

// Whether the lines are whole vectors of adjacent columns.
template <class T, class Data>
bool are_columns(const Lines<Data>& lines) {
  return lines.count >= kLanes<T> && lines.first % lines.inner + lines.count <= lines.inner;
}

// Calls visit(group, starts) with the address of each lane's line. Spare lanes repeat the last.
template <class T, class Data, class Visit>
JAXPLUG_INLINE void for_each_group(const Lines<Data>& lines, Visit visit) {
  int64_t column = lines.first % lines.inner;
  Data* line = lines.data + ((lines.first - column) * lines.length + column) * lines.parts;
  int64_t remaining = lines.count;
  for (int64_t group = 0; group * kLanes<T> < lines.count; ++group) {
    Data* starts[kLanes<T>];
    for (Data*& start : starts) {
      start = line;
      if (--remaining <= 0) continue;
      line += lines.parts;
      if (++column == lines.inner) {
        column = 0;
        line += (lines.length - 1) * lines.inner * lines.parts;
      }
    }
    visit(group, starts);
  }
}

// Calls visit(group, j, address) for number j of each group of adjacent columns, row by row.
template <class T, class Data, class Visit>
JAXPLUG_INLINE void for_each_column_vector(const Lines<Data>& lines, int64_t rows, Visit visit) {
  const int64_t column = lines.first % lines.inner;
  Data* row = lines.data + ((lines.first - column) * lines.length + column) * lines.parts;
  for (int64_t j = 0; j < rows; ++j, row += lines.inner * lines.parts) {
    for (int64_t group = 0; group * kLanes<T> < lines.count; ++group) {
      visit(group, j, row + vector_start<T>(group * kLanes<T>, lines.count) * lines.parts);
    }
  }
}

// Where scalar s of a line is, from the line's start.
template <class Data>
JAXPLUG_INLINE int64_t scalar_offset(const Lines<Data>& lines, int64_t s) {
  return lines.parts == 1 ? s * lines.inner : (s & ~int64_t{1}) * lines.inner + (s & 1);
}

template <class T>
[[gnu::flatten]] void load_lines(const Lines<const T>& source, int64_t scalars, T im_sign, T* data,
                                 int64_t pitch, int spread) {
  const Lines<const T> lines = source;  // A copy, which no store can alias.
  const T odd_sign = lines.parts == 2 ? im_sign : 1;
  const auto vectors = [&](int64_t group) {
    return reinterpret_cast<Vector<T>*>(as_vectors(data) + group * pitch);
  };
  if (are_columns<T>(lines) && lines.parts == 2) {
    for_each_column_vector<T>(lines, scalars / 2, [&](int64_t group, int64_t j, const T* from) {
      as_vectors(data)[group * pitch + j] = scale_parts(load_interleaved(from), T{1}, im_sign);
    });
  } else if (are_columns<T>(lines)) {
    for_each_column_vector<T>(lines, scalars, [&](int64_t group, int64_t j, const T* from) {
      vectors(group)[j * spread] = swap_lane_order<T>(load(from));
    });
  } else if (lines.inner == 1 && scalars >= kLanes<T>) {
    for_each_group<T>(lines, [&](int64_t group, const T* const* starts) {
      for (int64_t next = 0; next < scalars; next += kLanes<T>) {
        const int64_t s = vector_start<T>(next, scalars);
        Vector<T> tile[kLanes<T>];
        unrolled<kLanes<T>>([&]<int I>() { tile[I] = load(starts[I] + s); });
        transpose(tile);
        unrolled<kLanes<T>>([&]<int I>() {
          vectors(group)[(s + I) * spread] = I % 2 ? tile[I] * odd_sign : tile[I];
        });
      }
    });
  } else {
    for_each_group<T>(lines, [&](int64_t group, const T* const* starts) {
      for (int64_t s = 0; s < scalars; ++s) {
        const int64_t offset = scalar_offset(lines, s);
        Vector<T> value{};
        unrolled<kLanes<T>>([&]<int I>() { value[I] = starts[I][offset]; });
        vectors(group)[s * spread] = s % 2 ? value * odd_sign : value;
      }
    });
  }
}

template <class T>
[[gnu::flatten]] void store_lines(const T* data, int64_t pitch, const int32_t* slots,
                                  PartScale<T> scale, const Lines<T>& target) {
  const Lines<T> lines = target;
  const int64_t scalars = lines.length * lines.parts;
  const T odd_scale = lines.parts == 2 ? scale.im : scale.re;
  const auto fetch = [&](int64_t group, int64_t s) {
    return reinterpret_cast<const Vector<T>*>(as_vectors(data) + group * pitch)[slots[s]];
  };
  if (are_columns<T>(lines) && lines.parts == 2) {
    for_each_column_vector<T>(lines, lines.length, [&](int64_t group, int64_t j, T* to) {
      store_interleaved(to, {fetch(group, 2 * j) * scale.re, fetch(group, 2 * j + 1) * scale.im});
    });
  } else if (are_columns<T>(lines)) {
    for_each_column_vector<T>(lines, lines.length, [&](int64_t group, int64_t j, T* to) {
      store(to, swap_lane_order<T>(fetch(group, j) * scale.re));
    });
  } else if (lines.inner == 1 && scalars >= kLanes<T>) {
    for_each_group<T>(lines, [&](int64_t group, T* const* starts) {
      for (int64_t next = 0; next < scalars; next += kLanes<T>) {
        const int64_t s = vector_start<T>(next, scalars);
        Vector<T> tile[kLanes<T>];
        unrolled<kLanes<T>>(
            [&]<int I>() { tile[I] = fetch(group, s + I) * (I % 2 ? odd_scale : scale.re); });
        transpose(tile);
        unrolled<kLanes<T>>([&]<int I>() { store(starts[I] + s, tile[I]); });
      }
    });
  } else {
    for_each_group<T>(lines, [&](int64_t group, T* const* starts) {
      for (int64_t s = 0; s < scalars; ++s) {
        const int64_t offset = scalar_offset(lines, s);
        const Vector<T> value = fetch(group, s) * (s % 2 ? odd_scale : scale.re);
        unrolled<kLanes<T>>([&]<int I>() { starts[I][offset] = value[I]; });
      }
    });
  }
}

template <class T, bool Factored>
JAXPLUG_INLINE void transpose_group(const Transposition<T> step, Lookahead& ahead) {
  Prefetcher<kLanes<T>> prefetcher(ahead);
  ComplexVector<T>* target = as_vectors(step.target);
  for (int64_t next = 0; next < step.rows; next += kLanes<T>, target += step.pitch) {
    prefetcher.step();
    const int64_t first = vector_start<T>(next, step.rows);
    Vector<T> re[kLanes<T>], im[kLanes<T>];
    unrolled<kLanes<T>>([&]<int I>() {
      const int64_t k = first + lane_item<T>(I);
      ComplexVector<T> value =
          as_vectors(step.source)[step.order[k]] * as_vectors(step.lane_twiddles)[k];
      if constexpr (Factored) value = value * scalar_at(step.group_twiddles, k);
      re[I] = value.re;
      im[I] = value.im;
    });
    transpose(re);
    unrolled<kLanes<T>>([&]<int I>() { target[lane_item<T>(I)].re = re[I]; });
    transpose(im);
    unrolled<kLanes<T>>([&]<int I>() { target[lane_item<T>(I)].im = im[I]; });
  }
}

template <class T>
[[gnu::flatten]] void twiddle_and_transpose(const Transposition<T>& step, Lookahead& ahead) {
  step.group_twiddles ? transpose_group<T, true>(step, ahead)
                      : transpose_group<T, false>(step, ahead);
}

template <class V, class W, class T>
JAXPLUG_INLINE void fold_pair(Complex<V>& bin, Complex<V>& mirror, Complex<W> twiddle,
                              T direction) {
  const Complex<V> sum{bin.re + mirror.re, bin.im - mirror.im};
  const Complex<V> difference{bin.re - mirror.re, bin.im + mirror.im};
  const Complex<V> rotated = scale_parts(difference * twiddle, direction, direction);
  bin = sum + rotated;
  mirror = {sum.re - rotated.re, rotated.im - sum.im};
}

template <class T>
void fold_lanes(const Fold<T>& shared, T* data, const int32_t* order) {
  const Fold<T> fold = shared;
  for (int64_t k = 0; 2 * k <= fold.half; ++k) {
    ComplexVector<T>& low = as_vectors(data)[order ? order[k] : k];
    ComplexVector<T>& high = as_vectors(data)[order ? order[fold.half - k] : fold.half - k];
    ComplexVector<T> bin = low, mirror = high;
    fold_pair(bin, mirror, scalar_at(fold.twiddles, k), fold.direction);
    low = bin;
    high = mirror;
  }
}

template <class V>
JAXPLUG_INLINE Complex<V> reversed(Complex<V> a) {
  return {reverse(a.re), reverse(a.im)};
}

template <class T>
JAXPLUG_INLINE void store_scalar(T* target, int64_t index, Complex<T> value) {
  target[2 * index] = value.re;
  target[2 * index + 1] = value.im;
}

template <class T>
[[gnu::flatten]] void fold_row(const Fold<T>& shared, const T* source, T im_sign, T* target,
                               PartScale<T> scale, int64_t begin, int64_t end) {
  const Fold<T> fold = shared;
  const auto apply = [&](auto& bin, auto& mirror, auto twiddle) {
    bin.im *= im_sign;
    mirror.im *= im_sign;
    fold_pair(bin, mirror, twiddle, fold.direction);
    bin = scale_parts(bin, scale.re, scale.im);
    mirror = scale_parts(mirror, scale.re, scale.im);
  };
  int64_t k = begin;
  for (; k + kLanes<T> <= end; k += kLanes<T>) {
    const int64_t opposite = fold.half - k - (kLanes<T> - 1);
    ComplexVector<T> bin = load_interleaved(source + 2 * k);
    ComplexVector<T> mirror = reversed(load_interleaved(source + 2 * opposite));
    apply(bin, mirror, load_interleaved(fold.twiddles + 2 * k));
    store_interleaved(target + 2 * k, bin);
    store_interleaved(target + 2 * opposite, reversed(mirror));
  }
  for (; k < end; ++k) {
    Complex<T> bin = scalar_at(source, k), mirror = scalar_at(source, fold.half - k);
    apply(bin, mirror, scalar_at(fold.twiddles, k));
    store_scalar(target, k, bin);
    store_scalar(target, fold.half - k, mirror);
  }
}

template <class T>
void conjugate(T* data, const int32_t* positions, int64_t count) {
  for (int64_t i = 0; i < count; ++i) as_vectors(data)[positions[i]].im *= T{-1};
}

template <class T>
[[gnu::flatten]] void multiply(const T* a, T im_sign, const T* b, T* target, PartScale<T> scale,
                               int64_t count) {
  const auto product = [&](auto left, auto right) {
    return scale_parts(scale_parts(left, T{1}, im_sign) * right, scale.re, scale.im);
  };
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) {
    store_interleaved(target + 2 * i,
                      product(load_interleaved(a + 2 * i), load_interleaved(b + 2 * i)));
  }
  for (; i < count; ++i) store_scalar(target, i, product(scalar_at(a, i), scalar_at(b, i)));
}

}  // namespace

template <class T>
const MoveKernels<T>& move_kernels() {
  static constexpr MoveKernels<T> kKernels{.lane_item = lane_item<T>,
                                           .load_lines = load_lines<T>,
                                           .store_lines = store_lines<T>,
                                           .twiddle_and_transpose = twiddle_and_transpose<T>,
                                           .fold_lanes = fold_lanes<T>,
                                           .fold_row = fold_row<T>,
                                           .conjugate = conjugate<T>,
                                           .multiply = multiply<T>};
  return kKernels;
}

template const MoveKernels<float>& move_kernels();
template const MoveKernels<double>& move_kernels();

}  // namespace jaxplug::cpu::JAXPLUG_SIMD
