#include "xla_plugin/ops/fft/cpu/lane_transform.h"

#include <algorithm>

#include "xla_plugin/ops/fft/cpu/plan.h"

namespace jaxplug::cpu {

template <class T>
LaneTransform<T>::LaneTransform(int64_t n, bool is_real)
    : packed_(is_packed(n, is_real)), fft_(complex_length(n, is_real)), order_(fft_.order()) {
  if (packed_) {
    fold_twiddles_ = fold_twiddles<T>(n);
    order_.push_back(n / 2);  // The Nyquist bin has an element of its own.
  }
  for (const int32_t position : order_) {
    slots_.insert(slots_.end(), {2 * position, 2 * position + 1});
  }
  if (is_real && !packed_) place_odd_real_results();
}

template <class T>
void LaneTransform<T>::place_odd_real_results() {
  for (const int32_t position : order_) real_part_slots_.push_back(2 * position);
  for (int64_t bin = 1; 2 * bin < fft_.length(); ++bin) {
    if (fft_.is_computed(bin)) continue;
    const int32_t position = order_[fft_.length() - bin];
    slots_[2 * bin] = 2 * position;
    slots_[2 * bin + 1] = 2 * position + 1;
    mirrored_.push_back(position);
  }
  std::ranges::sort(mirrored_);
}

template <class T>
size_t LaneTransform<T>::bytes() const {
  return fft_.bytes() + table_bytes(fold_twiddles_, order_, slots_, real_part_slots_, mirrored_);
}

template <class T>
double LaneTransform<T>::factor(FftKind kind) const {
  if (kind == FftKind::kComplexToReal) return packed_ ? 1 : 2;
  return packed_ ? 0.5 : 1;
}

template <class T>
const int32_t* LaneTransform<T>::slots(FftKind kind) const {
  return (kind == FftKind::kComplexToReal && !packed_ ? real_part_slots_ : slots_).data();
}

template <class T>
void LaneTransform<T>::clear(FftKind kind, int64_t scalars, T* group) const {
  std::fill(group + (spread(kind) == 1 ? scalars * fft_.lanes() : 0), group + group_size(), T{0});
}

template <class T>
void LaneTransform<T>::transform(FftKind kind, T* data, int64_t groups, T* work,
                                 Lookahead& ahead) const {
  if (kind == FftKind::kComplexToComplex) return fft_.transform(data, groups, work, ahead);
  for (int64_t group = 0; group < groups; ++group, data += group_size()) {
    kind == FftKind::kRealToComplex ? from_real(data, work, ahead) : to_real(data, work, ahead);
  }
}

// For an even length, leaves twice the spectrum.
template <class T>
void LaneTransform<T>::from_real(T* data, T* work, Lookahead& ahead) const {
  if (packed_) {
    fft_.transform(data, 1, work, ahead);
    std::copy_n(data, fft_.element_size(), data + fft_.group_size());
    moves_.fold_lanes({fft_.length(), scalars(fold_twiddles_), -1}, data, order_.data());
  } else {
    fft_.transform_half(data, work, ahead);
    moves_.conjugate(data, mirrored_.data(), std::ssize(mirrored_));
  }
}

// For an odd length, leaves half the signal in the real parts: the mirrored bins would add the
// same again, except for bin 0.
template <class T>
void LaneTransform<T>::to_real(T* data, T* work, Lookahead& ahead) const {
  const int lanes = fft_.lanes();
  std::fill_n(data + lanes, lanes, T{0});
  if (packed_) {
    std::fill_n(data + fft_.group_size() + lanes, lanes, T{0});
    moves_.fold_lanes({fft_.length(), scalars(fold_twiddles_), 1}, data, nullptr);
  } else {
    for (int lane = 0; lane < lanes; ++lane) data[lane] /= 2;
  }
  fft_.transform(data, 1, work, ahead);
}

template class LaneTransform<float>;
template class LaneTransform<double>;

}  // namespace jaxplug::cpu
