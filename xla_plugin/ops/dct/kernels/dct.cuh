// Cosine and sine transforms: a complex FFT in shared memory, between loads and stores that
// reorder and twiddle. An even length takes an FFT of half as many points.
//
// Types 2 and 3 follow Makhoul: the even samples and then the odd ones backwards have a spectrum V
// with y[k] - i y[n - k] = 2 exp(-i pi k / 2 n) V[k]. Type 1 transforms its symmetric extension.
#pragma once

#include "xla_plugin/ops/dct/kernels/lines.cuh"
#include "xla_plugin/ops/fft/kernels/signal.h"

namespace jaxplug::gpu_fft {

// A fixed kernel takes types 2 and 3 of aligned rows or columns.
template <class T, int kFixed = kAnyLayout>
class CosineTransform {
 public:
  using Value = Complex<T>;

  __device__ __forceinline__ explicit CosineTransform(const DctParams& params)
      : params_(params),
        shared_(params.layout),
        points_(shared_.layout().tile.n),
        n_(kIsGeneral ? params.n : 2 * points_) {}

  __device__ __forceinline__ void run() const {
    with_lines(
        params_.x,
        [&](const auto& x) {
          if (params_.type == 2) return load_samples(x);
          if (params_.type == 3 || !kIsGeneral) return load_coefficients(x);
          load_type4(x);
        },
        [&](const auto& x) { params_.type == 1 ? load_type1(x) : load_odd(x); });
    prefetch();
    shared_.transform();
    with_lines(
        params_.y,
        [&](const auto& y) {
          if (params_.type == 2) return store_coefficients(y);
          if (params_.type == 3 || !kIsGeneral) return store_samples(y);
          store_type4(y);
        },
        [&](const auto& y) { params_.type == 1 ? store_type1(y) : store_odd(y); });
  }

 private:
  static constexpr bool kIsGeneral = kFixed == kAnyLayout;
  static constexpr int kDepth = sizeof(T) == sizeof(float) ? 2 : 1;

  __device__ __forceinline__ int64_t first_line(int64_t block) const {
    return (params_.backwards ? gridDim.x - 1 - block : block) * shared_.layout().tile.lines.value;
  }

  // A block has loads in flight for only part of its life, too few to keep memory busy. So it also
  // asks the cache for the lines of a later block.
  __device__ __forceinline__ void prefetch() const {
    constexpr int kCacheLine = 128 / sizeof(T);
    const int lines = shared_.layout().tile.lines.value;
    const int64_t first = first_line(int64_t{blockIdx.x} + params_.blocks_ahead);
    if (params_.blocks_ahead == 0 || first < 0 || first + lines > params_.lines) return;
    const bool across = shared_.layout().across;
    const T* start = across ? AnyLines<T>::start_of(params_, params_.x, first)
                            : static_cast<const T*>(params_.x.data) + first * n_;
    CudaThreads::for_each(across ? n_ : lines * n_ / kCacheLine, [&](int i) {
      asm volatile("prefetch.global.L2 [%0];" ::"l"(
          __cvta_generic_to_global(start + i * (across ? params_.inner.value : kCacheLine))));
    });
  }

  // Calls `even` for an even length of types 2 to 4, and otherwise `other`.
  template <class Even, class Other>
  __device__ __forceinline__ void with_lines(const DctBuffer& buffer, Even even,
                                             Other other) const {
    const LineTile& layout = shared_.layout();
    const int64_t first = first_line(blockIdx.x);
    const int group = shared_.group();
    if (kIsGeneral ? buffer.aligned_rows : !layout.across) {
      even(AlignedRows<T>(params_, layout, buffer, first, group));
    } else if (!kIsGeneral || params_.aligned_columns) {
      even(AlignedColumns<T>(params_, layout, buffer, first, group));
    } else if constexpr (kIsGeneral) {
      const AnyLines<T> lines(params_, layout, buffer, first, group);
      params_.type != 1 && n_ % 2 == 0 ? even(lines) : other(lines);
    }
  }

  __device__ __forceinline__ T scale() const { return static_cast<T>(params_.scale); }
  __device__ __forceinline__ T end_weight() const { return static_cast<T>(params_.end_weight); }
  __device__ __forceinline__ T end_scale() const { return static_cast<T>(params_.end_scale); }
  __device__ __forceinline__ Value ramp(int k) const { return table_entry<T>(params_.ramp, k); }
  __device__ __forceinline__ Value quarter(int k) const {
    return table_entry<T>(params_.quarters, k);
  }
  __device__ __forceinline__ Value scaled_eighth() const {
    return Value{static_cast<T>(params_.eighth.re), static_cast<T>(params_.eighth.im)} *
           (2 * scale());
  }
  static __device__ __forceinline__ T odd_sign(const DctBuffer& buffer) {
    return buffer.alternating ? -1 : 1;
  }

  // Type 2. Four samples in a row are a point from each end.
  template <class Lines>
  __device__ __forceinline__ void load_samples(const Lines& x) const {
    const T sign = odd_sign(params_.x);
    shared_.template for_each<kDepth>(
        points_ / 2, [&](int q) { return x.load_run(q); },
        [&](int q, const Group<Group<T>>& runs) {
          shared_.put(q, [&](int i) { return Value{runs[i][0], runs[i][2]}; });
          shared_.put(points_ - 1 - q, [&](int i) { return Value{runs[i][3], runs[i][1]} * sign; });
        });
    if constexpr (std::is_same_v<Lines, AnyLines<T>>) {
      shared_.for_each(points_ % 2, [&](int) {
        const Group<T> even = x.load(n_ - 2), odd = x.load(n_ - 1);
        shared_.put(points_ / 2, [&](int i) { return Value{even[i], odd[i] * sign}; });
      });
    }
  }

  template <class Lines>
  __device__ __forceinline__ void store_coefficients(const Lines& y) const {
    const auto pair = [&](int k) {
      const int mirror = points_ - k;
      const Value w = ramp(k), near = quarter(k) * (k == 0 ? end_scale() : scale());
      const Value far = quarter(mirror) * scale();
      const Group<Value> low = shared_.get(k), high = shared_.get(k == 0 ? 0 : mirror);
      const auto pairs = each_line([&](int i) { return split_pair(low[i], high[i], w); });
      const auto a = each_line([&](int i) { return (pairs[i].even - pairs[i].odd) * near; });
      const auto b = each_line([&](int i) { return conj(pairs[i].even + pairs[i].odd) * far; });
      y.store(k, [&](int i) { return a[i].re; });
      y.store(mirror, [&](int i) { return b[i].re; });
      if (k == 0) return;
      y.store(n_ - k, [&](int i) { return -a[i].im; });
      y.store(n_ - mirror, [&](int i) { return -b[i].im; });
    };
    shared_.for_each_pair(pair, [&](int k) {
      const Value w = quarter(k) * (2 * scale());
      const Group<Value> z = shared_.get(k);
      y.store(k, [&](int i) { return (conj(z[i]) * w).re; });
      y.store(n_ - k, [&](int i) { return -(conj(z[i]) * w).im; });
    });
  }

  // Type 3 is the transpose of those two.
  template <class Lines>
  __device__ __forceinline__ void load_coefficients(const Lines& x) const {
    // Point 0 needs only two coefficients, so its thread loads those of the middle point too.
    const int middle = points_ / 2;
    shared_.for_each((points_ + 1) / 2, [&](int k) {
      const Group<T> a = x.load(k), b = x.load(k == 0 ? middle : n_ - k);
      const Group<T> c = x.load(points_ - k),
                     d = x.load(k == 0 ? n_ - max(middle, 1) : points_ + k);
      const Value w = ramp(k), near = quarter(k == 0 ? middle : k), far = quarter(points_ - k);
      const auto pairs = each_line([&](int i) {
        const Value low = k == 0 ? Value{a[i] * end_weight(), 0} : Value{a[i], b[i]} * near;
        return split_pair(low, Value{c[i], k == 0 ? c[i] : d[i]} * far, w);
      });
      shared_.put(k, [&](int i) { return pairs[i].even + pairs[i].odd; });
      if (k > 0) {
        shared_.put(points_ - k, [&](int i) { return conj(pairs[i].even - pairs[i].odd); });
      } else if (points_ % 2 == 0) {
        shared_.put(middle, [&](int i) { return Value{b[i], d[i]} * near * T{2}; });
      }
    });
  }

  template <class Lines>
  __device__ __forceinline__ void store_samples(const Lines& y) const {
    const T even = scale(), odd = scale() * odd_sign(params_.y);
    shared_.for_each((points_ + 1) / 2, [&](int q) {
      const Group<Value> a = shared_.get(q), b = shared_.get(points_ - 1 - q);
      y.store_run(q, [&](int i) {
        return Group<T>{{a[i].re * even, b[i].im * odd, a[i].im * even, b[i].re * odd}};
      });
    });
  }

  // Type 4 pairs each even sample with an odd one from the other end.
  template <class Lines>
  __device__ __forceinline__ void load_type4(const Lines& x) const {
    shared_.for_each((points_ + 1) / 2, [&](int m) {
      const int mirror = points_ - 1 - m;
      const Group<T> a = x.load(2 * m), b = x.load(2 * mirror + 1);
      const Group<T> c = x.load(2 * mirror), d = x.load(2 * m + 1);
      const Value near = ramp(m), far = ramp(mirror);
      shared_.put(m, [&](int i) { return Value{a[i], b[i]} * near; });
      shared_.put(mirror, [&](int i) { return Value{c[i], d[i]} * far; });
    });
  }

  template <class Lines>
  __device__ __forceinline__ void store_type4(const Lines& y) const {
    const Value factor = scaled_eighth();
    const T sign = -odd_sign(params_.y);
    // Neighbouring threads store neighbouring results, so that whole sectors are written at once.
    shared_.for_each(n_, [&](int k) {
      const int bin = k % 2 == 0 ? k / 2 : points_ - 1 - k / 2;
      const Value w = ramp(bin) * factor;
      const Value weights = k % 2 == 0 ? Value{w.re, -w.im} : Value{w.im, w.re} * sign;
      const Group<Value> z = shared_.get(bin);
      y.store(k, [&](int i) { return z[i].re * weights.re + z[i].im * weights.im; });
    });
  }

  // An odd length takes a complex FFT of as many points, in Makhoul's order.
  __device__ __forceinline__ int reordered(int j) const {
    return j % 2 == 0 ? j / 2 : n_ - 1 - j / 2;
  }

  __device__ __forceinline__ void load_odd(const AnyLines<T>& x) const {
    shared_.template for_each<kDepth>(
        n_, [&](int j) { return x.load(j); },
        [&](int j, const Group<T>& samples) {
          const int point = params_.type == 3 ? j : reordered(j);
          Value w{j % 2 == 0 ? 1 : odd_sign(params_.x), 0};
          if (params_.type == 3) w = j == 0 ? Value{end_weight() / 2, 0} : quarter(j);
          if (params_.type == 4) w = ramp(point) * (j % 2 == 0 ? 1 : -1);
          shared_.put(point, [&](int i) { return w * samples[i]; });
        });
  }

  __device__ __forceinline__ void store_odd(const AnyLines<T>& y) const {
    shared_.for_each(n_, [&](int k) {
      Value w{2 * scale(), 0};
      if (params_.type == 2) w = quarter(k) * (2 * (k == 0 ? end_scale() : scale()));
      if (params_.type == 4) w = quarter(k) * scaled_eighth();
      w = w * (k % 2 == 0 ? 1 : odd_sign(params_.y));
      const Group<Value> z = shared_.get(params_.type == 3 ? reordered(k) : k);
      y.store(k, [&](int i) { return (z[i] * w).re; });
    });
  }

  // The extension of type 1 has 2 * points_ samples. That of a sine is zero at both of its axes.
  __device__ __forceinline__ void load_type1(const AnyLines<T>& x) const {
    const auto extension = [&](int j) {
      const int folded = j <= points_ ? j : 2 * points_ - j;
      const bool is_end = folded == 0 || folded == points_;
      const T weight = params_.sine ? (j == folded ? 1 : -1) : is_end ? end_weight() : 1;
      const Group<T> samples = x.load(folded - params_.sine);
      return each_line([&](int i) { return samples[i] * weight; });
    };
    shared_.for_each(points_, [&](int m) {
      const Group<T> even = extension(2 * m), odd = extension(2 * m + 1);
      shared_.put(m, [&](int i) { return Value{even[i], odd[i]}; });
    });
  }

  __device__ __forceinline__ void store_type1(const AnyLines<T>& y) const {
    const bool sine = params_.sine;
    shared_.for_each(points_ / 2 + 1, [&](int k) {
      if (sine && k == 0) return;
      const Value w = ramp(k);
      const T factor = (k == 0 ? end_scale() : scale()) / 2;
      const Group<Value> low = shared_.get(k), high = shared_.get(k == 0 ? 0 : points_ - k);
      const auto pairs = each_line([&](int i) { return split_pair(low[i], high[i], w); });
      const auto part = [&](Value bin) { return (sine ? -bin.im : bin.re) * factor; };
      y.store(k - sine, [&](int i) { return part(pairs[i].even - pairs[i].odd); });
      y.store(points_ - k - sine, [&](int i) { return part(conj(pairs[i].even + pairs[i].odd)); });
    });
  }

  const DctParams& params_;
  SharedLines<T, kFixed> shared_;
  int points_, n_;
};

}  // namespace jaxplug::gpu_fft
