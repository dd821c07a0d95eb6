#include "xla_plugin/ops/fft/cpu/butterfly.h"
#include "xla_plugin/ops/fft/cpu/short_row_kernels.h"

namespace jaxplug::cpu::JAXPLUG_SIMD {
namespace {

// Where to fetch a group of columns' worth of a stream, or `otherwise` once it has ended.
template <class T>
JAXPLUG_INLINE uintptr_t take(LineStream& stream, const T* otherwise) {
  if (stream.next >= stream.run_end) {
    if (stream.runs_left == 0) return reinterpret_cast<uintptr_t>(otherwise);
    --stream.runs_left;
    stream.run_end += stream.stride;
    stream.next = stream.run_end - stream.run;
  }
  const uintptr_t address = stream.next;
  stream.next += kLanes<T> * sizeof(ComplexVector<T>);
  return address;
}

// Fetches element `index` from `address` on. With no bookkeeping between them, these cost nothing.
template <class T>
JAXPLUG_INLINE void fetch(uintptr_t address, int index) {
  constexpr int kBytes = sizeof(ComplexVector<T>);
  for (int offset = 0; offset < kBytes; offset += kCacheLine) {
    __builtin_prefetch(reinterpret_cast<const void*>(address + index * kBytes + offset), 0,
                       /*into L2*/ 2);
  }
}

// One group of columns, whose rows are `stride` scalars apart.
template <class T, bool Conjugated>
JAXPLUG_INLINE void split_group(const T* top, int64_t stride, const ComplexVector<T>* twiddles,
                                ComplexVector<T>* data, uintptr_t fetched) {
  Vector<T> re[kLanes<T>], im[kLanes<T>];
  butterfly<T, kLanes<T>>(
      [&](int j) {
        const ComplexVector<T> value = load_interleaved(top + j * stride);
        return ComplexVector<T>{value.re, Conjugated ? -value.im : value.im};
      },
      [&](int k, ComplexVector<T> value) {
        fetch<T>(fetched, k);
        if (k != 0) value = value * twiddles[k - 1];
        re[lane_item<T>(k)] = value.re;
        im[lane_item<T>(k)] = value.im;
      });
  transpose(re);
  unrolled<kLanes<T>>([&]<int I>() { data[lane_item<T>(I)].re = re[I]; });
  transpose(im);
  unrolled<kLanes<T>>([&]<int I>() { data[lane_item<T>(I)].im = im[I]; });
}

// Inlined into a loop, it would keep each row's address on the stack, and take a quarter longer.
template <class T, bool Conjugated>
[[gnu::flatten, gnu::noinline]] void split_apart(const T* top, int64_t stride,
                                                 const ComplexVector<T>* twiddles,
                                                 ComplexVector<T>* data, uintptr_t fetched) {
  split_group<T, Conjugated>(top, stride, twiddles, data, fetched);
}

template <class T>
void split(const T* row, T im_sign, int64_t columns, const T* twiddles, T* data,
           LineStream& ahead) {
  const auto step = im_sign < 0 ? split_apart<T, true> : split_apart<T, false>;
  const ComplexVector<T>* factors = as_vectors(twiddles);
  for (int64_t next = 0; next < columns; next += kLanes<T>, factors += kLanes<T> - 1) {
    const int64_t first = vector_start<T>(next, columns);
    step(row + 2 * first, 2 * columns, factors, as_vectors(data) + first, take(ahead, data));
  }
}

template <class T>
[[gnu::flatten]] void square(const T* row, T im_sign, const T* twiddles, T* target,
                             PartScale<T> scale, Lookahead& ahead) {
  const uintptr_t first = take(ahead.streams[0], row), second = take(ahead.streams[1], row);
  ComplexVector<T> data[kLanes<T>];
  im_sign < 0 ? split_group<T, true>(row, 2 * kLanes<T>, as_vectors(twiddles), data, first)
              : split_group<T, false>(row, 2 * kLanes<T>, as_vectors(twiddles), data, first);
  butterfly<T, kLanes<T>>([&](int j) { return data[j]; },
                          [&](int k, ComplexVector<T> value) {
                            fetch<T>(second, k);
                            store_interleaved(target + 2 * kLanes<T> * k,
                                              scale_parts(value, scale.re, scale.im));
                          });
}

}  // namespace

template <class T>
const ShortRowKernels<T>& short_row_kernels() {
  static constexpr ShortRowKernels<T> kKernels{.split = split<T>, .square = square<T>};
  return kKernels;
}

template const ShortRowKernels<float>& short_row_kernels();
template const ShortRowKernels<double>& short_row_kernels();

}  // namespace jaxplug::cpu::JAXPLUG_SIMD
