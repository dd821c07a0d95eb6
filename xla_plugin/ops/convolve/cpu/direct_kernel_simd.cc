#include "xla_plugin/cpu/simd.h"
#include "xla_plugin/ops/convolve/cpu/direct_kernel.h"

namespace jaxplug::cpu::JAXPLUG_SIMD {
namespace {

// Computes `Count` vectors of results. Complex numbers stay interleaved: the signal is filtered by
// the real and by the imaginary parts of the taps, and the two sums are combined at the end.
template <class T, int Parts, int Count>
JAXPLUG_INLINE void filter_vectors(const T* signal, const T* filter, int64_t taps, T* y) {
  Vector<T> sums[Count][Parts] = {};
  for (int64_t j = 0; j < taps; ++j) {
    const T* samples = signal + (taps - 1 - j) * Parts;
#pragma GCC unroll 8
    for (int v = 0; v < Count; ++v) {
      const Vector<T> sample = load(samples + v * kLanes<T>);
      sums[v][0] += sample * filter[j * Parts];
      if constexpr (Parts == 2) sums[v][1] += sample * filter[j * Parts + 1];
    }
  }
#pragma GCC unroll 8
  for (int v = 0; v < Count; ++v) {
    if constexpr (Parts == 2) {
      const auto times_i = [](int i) { return i % 2 ? i - 1 : i + 1 + kLanes<T>; };
      sums[v][0] += shuffle(sums[v][1], -sums[v][1], times_i);
    }
    store(y + v * kLanes<T>, sums[v][0]);
  }
}

// Eight independent sums hide the latency of an FMA; the end of a row takes fewer and fewer.
template <class T, int Parts, int Count = 8 / Parts>
void filter_row(const T* signal, const T* filter, int64_t taps, T* y, int64_t scalars) {
  int64_t s = 0;
  for (; s + Count * kLanes<T> <= scalars; s += Count * kLanes<T>) {
    filter_vectors<T, Parts, Count>(signal + s, filter, taps, y + s);
  }
  if (s == scalars) return;
  if constexpr (Count > 1) {
    filter_row<T, Parts, Count / 2>(signal + s, filter, taps, y + s, scalars - s);
  } else {
    T rest[kLanes<T>];
    filter_vectors<T, Parts, 1>(signal + s, filter, taps, rest);
    __builtin_memcpy(y + s, rest, (scalars - s) * sizeof(T));
  }
}

}  // namespace

template <class T>
void apply_taps(const T* signal, const T* filter, int64_t taps, int parts, T* y, int64_t count) {
  parts == 1 ? filter_row<T, 1>(signal, filter, taps, y, count)
             : filter_row<T, 2>(signal, filter, taps, y, 2 * count);
}

template void apply_taps(const float*, const float*, int64_t, int, float*, int64_t);
template void apply_taps(const double*, const double*, int64_t, int, double*, int64_t);

void add_correlation(const float* signal, const float* other, int64_t count, int64_t taps,
                     double* sums) {
  constexpr int kWidth = kLanes<float>, kCount = 4;
  for (int64_t j = 0; j < taps; ++j, ++signal) {
    Vector<float> parts[kCount] = {};
    int64_t i = 0;
    for (; i + kCount * kWidth <= count; i += kCount * kWidth) {
#pragma GCC unroll 4
      for (int v = 0; v < kCount; ++v) {
        parts[v] += load(signal + i + v * kWidth) * load(other + i + v * kWidth);
      }
    }
    for (; i + kWidth <= count; i += kWidth) parts[0] += load(signal + i) * load(other + i);
    const Vector<float> lanes = (parts[0] + parts[1]) + (parts[2] + parts[3]);
    float sum = 0;
    for (int lane = 0; lane < kWidth; ++lane) sum += lanes[lane];
    for (; i < count; ++i) sum += signal[i] * other[i];
    sums[j] += sum;
  }
}

}  // namespace jaxplug::cpu::JAXPLUG_SIMD
