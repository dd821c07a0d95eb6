#include <type_traits>

#include "xla_plugin/ops/dct/cpu/reorder.h"
#include "xla_plugin/ops/fft/cpu/complex_vector.h"

namespace jaxplug::cpu::JAXPLUG_SIMD {
namespace {

// A line's numbers, first to last or last to first.
template <class V>
class Directed {
 public:
  JAXPLUG_INLINE Directed(V* data, int64_t n, bool backwards)
      : first_(backwards ? data + n - 1 : data), step_(backwards ? -1 : 1) {}

  JAXPLUG_INLINE V& operator[](int64_t i) const { return first_[i * step_]; }

 private:
  V* first_;
  int64_t step_;
};

template <class V>
JAXPLUG_INLINE void put(V* target, int64_t index, Complex<V> value) {
  target[2 * index] = value.re;
  target[2 * index + 1] = value.im;
}

template <class T, class V>
void before(const Reordering<T>& shared, const T* source, T* target, int spread) {
  const auto [type, sine, n, end_weight, twiddles] = shared;
  const Directed<const V> x(reinterpret_cast<const V*>(source), n, sine && type > 2);
  V* z = reinterpret_cast<V*>(target);
  if (type == 1 && sine) {
    z[0] = z[n + 1] = V{};
    for (int64_t j = 0; j < n; ++j) {
      z[j + 1] = x[j];
      z[2 * n + 1 - j] = -x[j];
    }
  } else if (type == 1) {
    z[0] = x[0] * end_weight;
    z[n - 1] = x[n - 1] * end_weight;
    for (int64_t j = 1; j < n - 1; ++j) z[j] = z[2 * n - 2 - j] = x[j];
  } else if (type == 2) {
    const T odd_sign = sine ? -1 : 1;
    for (int64_t j = 0; 2 * j + 1 < n; ++j) {
      z[j * spread] = x[2 * j];
      z[(n - 1 - j) * spread] = x[2 * j + 1] * odd_sign;
    }
    if (n % 2) z[n / 2 * spread] = x[n - 1];
  } else if (type == 3) {
    put<V>(z, 0, {x[0] * end_weight, V{}});
    for (int64_t j = 1; 2 * j <= n; ++j) {
      put(z, j, Complex<V>{x[j], x[n - j]} * scalar_at(twiddles, j));
    }
  } else if (n % 2 == 0) {
    for (int64_t j = 0; 2 * j < n; ++j) {
      put(z, j, Complex<V>{x[2 * j], x[n - 1 - 2 * j]} * scalar_at(twiddles, j));
    }
  } else {
    for (int64_t j = 0; j < n; ++j) {
      const V value = 2 * j < n ? x[2 * j] : -x[2 * (n - j) - 1];
      put<V>(z, j, {value * twiddles[2 * j], value * twiddles[2 * j + 1]});
    }
  }
}

template <class T, class V>
void after(const Reordering<T>& shared, const T* source, const int32_t* slots, T* target) {
  const auto [type, sine, n, end_weight, twiddles] = shared;
  const auto z = [=](int64_t s) {
    return reinterpret_cast<const V*>(source)[std::is_same_v<V, T> ? s : slots[s]];
  };
  const auto twiddled = [=](int64_t k, const T* table) {
    return Complex<V>{z(2 * k), z(2 * k + 1)} * scalar_at(table, k);
  };
  const Directed<V> y(reinterpret_cast<V*>(target), n, sine && type == 2);
  const T odd_sign = sine ? -1 : 1;
  if (type == 1 && sine) {
    for (int64_t k = 0; k < n; ++k) y[k] = -z(2 * k + 3);
  } else if (type == 1) {
    for (int64_t k = 0; k < n; ++k) y[k] = z(2 * k);
    y[0] /= end_weight;
    y[n - 1] /= end_weight;
  } else if (type == 2) {
    y[0] = z(0) / end_weight;
    for (int64_t k = 1; 2 * k <= n; ++k) {
      const Complex<V> bin = twiddled(k, twiddles);
      y[n - k] = -bin.im;
      y[k] = bin.re;
    }
  } else if (type == 3) {
    for (int64_t j = 0; 2 * j + 1 < n; ++j) {
      y[2 * j] = z(j);
      y[2 * j + 1] = z(n - 1 - j) * odd_sign;
    }
    if (n % 2) y[n - 1] = z(n / 2);
  } else if (n % 2 == 0) {
    for (int64_t k = 0; 2 * k < n; ++k) {
      const Complex<V> bin = twiddled(k, twiddles);
      y[2 * k] = bin.re;
      y[n - 1 - 2 * k] = bin.im * -odd_sign;
    }
  } else {
    for (int64_t k = 0; k < n; ++k) {
      y[k] = twiddled(k, twiddles + 2 * n).re * (k % 2 ? odd_sign : 1);
    }
  }
}

}  // namespace

template <class T>
const ReorderKernels<T>& reorder_kernels() {
  static constexpr ReorderKernels<T> kKernels{.line = {before<T, T>, after<T, T>},
                                              .lanes = {before<T, Vector<T>>, after<T, Vector<T>>}};
  return kKernels;
}

template const ReorderKernels<float>& reorder_kernels();
template const ReorderKernels<double>& reorder_kernels();

}  // namespace jaxplug::cpu::JAXPLUG_SIMD
