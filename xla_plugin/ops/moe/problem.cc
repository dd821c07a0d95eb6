#include "xla_plugin/ops/moe/problem.h"

namespace jaxplug::moe {

bool Problem::fits_tiles() const {
  // Along the summed axis, blocks are always a whole number of panels.
  const auto fits = [](const ExpertMatrices& matrices, int64_t width, int64_t second_half) {
    return !matrices.is_scaled() || matrices.transposed || matrices.block_n == width ||
           (matrices.block_n % kPanel == 0 && second_half % kPanel == 0);
  };
  return fits(w_in, pre_activation_width(), nonlinearity.gated ? n : 0) && fits(w_out, d, 0);
}

Workspace::Workspace(const Problem& p) {
  const auto take = [&]<class T>(T*& array, int64_t size) {
    constexpr int64_t kAlignment = 256;
    array = reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(p.scratch.data) + bytes);
    bytes += ceil_div(size, kAlignment) * kAlignment;
  };
  const int64_t rows = p.most_rows(), experts = p.choices.expert_count;
  take(routing.counts, 4 * kRouteBlocks * experts);
  take(routing.begins, 4 * (experts + 1));
  take(routing.rows, 4 * int64_t{p.choices.slots});
  take(routing.slots, 4 * rows);
  if (!p.backward) {
    take(hidden, 2 * rows * p.n);
    take(terms, 2 * rows * p.d);
    return;
  }
  take(weight_gradients, 4 * rows * 2 * ceil_div(p.n, kTileN));
  take(pre_activation_gradient, 2 * rows * p.pre_activation_width());
  // The gradient of w_out is complete before that of x begins.
  take(hidden, 2 * rows * std::max(p.n, p.d));
  terms = hidden;
}

}  // namespace jaxplug::moe
