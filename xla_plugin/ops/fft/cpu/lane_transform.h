// A complex or real transform of one group of lines that have been loaded into lanes.
#pragma once

#include <cstdint>
#include <vector>

#include "xla_plugin/ops/fft/cpu/lane_fft.h"
#include "xla_plugin/ops/fft/cpu/move_kernels.h"
#include "xla_plugin/ops/fft/problem.h"

namespace jaxplug::cpu {

// Counting real vectors, scalar s of the input goes to s * spread(kind), with zeros everywhere else
// in the group. Scalar s of the result is then factor(kind) times the vector at slots(kind)[s].
template <class T>
class LaneTransform {
 public:
  LaneTransform(int64_t n, bool is_real);

  const LaneFft<T>& fft() const { return fft_; }
  int64_t pitch() const { return std::ssize(order_); }  // The elements in a group.
  int64_t group_size() const { return pitch() * fft_.element_size(); }
  size_t bytes() const;

  int spread(FftKind kind) const { return kind == FftKind::kRealToComplex && !packed_ ? 2 : 1; }
  double factor(FftKind kind) const;
  const int32_t* slots(FftKind kind) const;

  // Zeroes what an input of this many scalars leaves of a group. Call it before loading them.
  void clear(FftKind kind, int64_t scalars, T* group) const;

  // Transforms consecutive groups with the forward sign. `work` holds fft().work_size() scalars.
  void transform(FftKind kind, T* data, int64_t groups, T* work, Lookahead& ahead) const;

 private:
  void place_odd_real_results();
  void from_real(T* data, T* work, Lookahead& ahead) const;
  void to_real(T* data, T* work, Lookahead& ahead) const;

  const MoveKernels<T>& moves_ = best_move_kernels<T>();
  bool packed_;
  LaneFft<T> fft_;
  ComplexTable<T> fold_twiddles_;
  std::vector<int32_t> order_;
  std::vector<int32_t> slots_;
  std::vector<int32_t> real_part_slots_;
  std::vector<int32_t> mirrored_;  // The elements whose conjugates are bins of an odd real signal.
};

}  // namespace jaxplug::cpu
