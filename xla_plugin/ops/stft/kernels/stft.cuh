// The short-time transform: frames are cut, padded and windowed as they are loaded, and their
// magnitudes taken as they are stored. An even frame takes an FFT of half as many points.
#pragma once

#include "xla_plugin/ops/fft/kernels/line_tile.cuh"
#include "xla_plugin/ops/fft/kernels/signal.h"
#include "xla_plugin/ops/stft/kernels/params.h"

namespace jaxplug::gpu_fft {

template <class T>
__device__ __noinline__ T magnitude_to_the(T power, Complex<T> bin) {
  const T size = hypot(bin.re, bin.im);
  return power == 1 ? size : pow(size, power);
}

// A fixed kernel takes even frames.
template <class T, int kFixed = kAnyLayout>
class Analysis {
 public:
  using Value = Complex<T>;

  __device__ __forceinline__ explicit Analysis(const StftParams& params)
      : params_(params),
        shared_(params.layout),
        points_(shared_.layout().tile.n),
        first_(int64_t{blockIdx.x} * shared_.layout().tile.lines.value + shared_.group()) {}

  __device__ __forceinline__ void run() const {
    load();
    shared_.transform();
    const T power = static_cast<T>(params_.power);
    const auto square = [](Value bin) { return bin.re * bin.re + bin.im * bin.im; };
    if (params_.power == 0) return store([](Value bin) { return bin; });
    if (power == 2) return store(square);
    store([&](Value bin) {
      const T size = square(bin);
      const bool is_in_range = size > T{1e-30} && size < T{1e30};
      return power == 1 && is_in_range ? sqrt(size) : magnitude_to_the(power, bin);
    });
  }

 private:
  __device__ __forceinline__ bool is_packed() const {
    return kFixed != kAnyLayout || params_.n_fft != points_;
  }

  __device__ __forceinline__ bool exists(int i) const {
    return i < shared_.layout().tile.lines.value &&
           first_ + i * shared_.layout().groups.value < params_.lines;
  }

  // The window at a point. The bins of packed samples come out doubled, so it is halved for them.
  __device__ __forceinline__ Value window_at(int point) const {
    const T* window = static_cast<const T*>(params_.window);
    if (!is_packed()) return {__ldg(window + point), 0};
    return Value{__ldg(window + 2 * point), __ldg(window + 2 * point + 1)} * T{0.5};
  }

  // `samples` gives a point of each frame.
  template <int kDepth, class Samples>
  __device__ __forceinline__ void load_windowed(Samples samples) const {
    shared_.template for_each<kDepth>(points_, samples, [&](int point, const Group<Value>& v) {
      const Value w = window_at(point);
      shared_.put(point, [&](int i) { return Value{v[i].re * w.re, v[i].im * w.im}; });
    });
  }

  __device__ __forceinline__ void load() const {
    const int held = min(shared_.layout().tile.lines.value, kGroupLines);
    const int64_t jump = shared_.layout().groups.value * params_.hop;
    const auto [signal, frame] = params_.frames.divide(first_);
    const int64_t begin = frame * params_.hop - params_.pad;
    // Then all of the group's frames exist, and lie within one signal.
    const bool is_inside = first_ < params_.lines && begin >= 0 &&
                           begin + (held - 1) * jump + params_.n_fft <= params_.length;
    if (!is_inside) return load_padded();

    const T* first = static_cast<const T*>(params_.x) + signal * params_.length + begin;
    const Group<const T*> starts =
        each_line([&](int i) { return first + (i < held ? i * jump : 0); });
    constexpr int kDepth = 16 / sizeof(T);
    if (is_packed() &&
        (reinterpret_cast<uintptr_t>(first) | jump * sizeof(T)) % sizeof(Value) == 0) {
      return load_windowed<kDepth>(
          [&](int m) { return each_line([&](int i) { return table_entry<T>(starts[i], m); }); });
    }
    load_windowed<kDepth / 2>([&](int m) {
      return each_line([&](int i) {
        return is_packed() ? Value{__ldg(starts[i] + 2 * m), __ldg(starts[i] + 2 * m + 1)}
                           : Value{__ldg(starts[i] + m), 0};
      });
    });
  }

  __device__ __forceinline__ void load_padded() const {
    Group<const T*> signals;
    Group<int64_t> begins;
#pragma unroll
    for (int i = 0; i < kGroupLines; ++i) {
      const auto [signal, frame] =
          params_.frames.divide(exists(i) ? first_ + i * shared_.layout().groups.value : 0);
      signals[i] = static_cast<const T*>(params_.x) + signal * params_.length;
      begins[i] = frame * params_.hop - params_.pad;
    }
    const auto sample = [&](int i, int j) {
      const int64_t source = source_of(begins[i] + j, params_.length, params_.pad_mode);
      return source < 0 ? T{0} : __ldg(signals[i] + source);
    };
    load_windowed<1>([&](int m) {
      return each_line([&](int i) {
        return Value{sample(i, is_packed() ? 2 * m : m), is_packed() ? sample(i, 2 * m + 1) : 0};
      });
    });
  }

  template <class Finish>
  __device__ __forceinline__ void store(Finish finish) const {
    using Result = decltype(finish(Value{}));
    const int bins = (is_packed() ? points_ : points_ / 2) + 1;
    Result* first = static_cast<Result*>(params_.y) + first_ * bins;
    const auto rows =
        each_line([&](int i) { return first + i * shared_.layout().groups.value * bins; });
    const auto is_stored = each_line([&](int i) { return exists(i); });
    const auto write = [&](int k, auto bin) {
#pragma unroll
      for (int i = 0; i < kGroupLines; ++i) {
        if (is_stored[i]) rows[i][k] = finish(bin(i));
      }
    };
    if (!is_packed()) {
      return shared_.for_each(bins, [&](int k) {
        const Group<Value> z = shared_.get(k);
        write(k, [&](int i) { return Value{z[i].re, k == 0 ? 0 : z[i].im}; });
      });
    }
    const auto pair = [&](int k) {
      const Value w = table_entry<T>(params_.ramp, k);
      const Group<Value> low = shared_.get(k), high = shared_.get(k == 0 ? 0 : points_ - k);
      const auto pairs = each_line([&](int i) { return split_pair(low[i], high[i], w); });
      write(k, [&](int i) { return pairs[i].even - pairs[i].odd; });
      write(points_ - k, [&](int i) { return conj(pairs[i].even + pairs[i].odd); });
    };
    shared_.for_each_pair(pair, [&](int k) {
      const Group<Value> z = shared_.get(k);
      write(k, [&](int i) { return conj(z[i]) * T{2}; });
    });
  }

  const StftParams& params_;
  SharedLines<T, kFixed> shared_;
  int points_;
  int64_t first_;  // The group's first frame.
};

}  // namespace jaxplug::gpu_fft
