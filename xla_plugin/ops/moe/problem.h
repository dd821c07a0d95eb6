// A mixture-of-experts layer on the GPU, and its backward pass.
#pragma once

#include <algorithm>
#include <cstdint>

#include "xla_plugin/core/array.h"
#include "xla_plugin/ops/moe/kernels/params.h"

namespace jaxplug::moe {

// Each that is not wanted is null. That of a matrix is stored as the matrix is.
struct Gradients {
  void *x = nullptr, *w_in = nullptr, *w_out = nullptr;
  float* weights = nullptr;
};

struct Problem {
  DType type = DType::kBF16;
  int64_t tokens = 0, d = 0, n = 0;
  Nonlinearity nonlinearity;
  Choices choices = {};
  const void* x = nullptr;
  ExpertMatrices w_in, w_out;
  void* pre_activation = nullptr;  // the forward pass writes it, if it is kept
  void* y = nullptr;               // in the backward pass, the cotangent
  bool backward = false;
  Gradients gradients;
  Scratch scratch;

  int64_t pre_activation_width() const { return nonlinearity.gated ? 2 * n : n; }

  // Whether the tiled products can read the matrices: each line of a panel has one scale.
  bool fits_tiles() const;

  // With the padding, however the slots are spread.
  int64_t most_rows() const {
    const int64_t padding = (kPanel - 1) * int64_t{std::min(choices.slots, choices.expert_count)};
    return (choices.slots + padding) / kPanel * kPanel;
  }
};

// The arrays that lie in a problem's scratch. All but the routing are most_rows() high.
struct Workspace {
  explicit Workspace(const Problem& problem);

  Routing routing = {};
  void* hidden = nullptr;  // in the backward pass, times the routing weights
  void* terms = nullptr;   // of y, or of the gradient of x
  void* pre_activation_gradient = nullptr;
  float* weight_gradients = nullptr;
  int64_t bytes = 0;  // the least scratch that the targets accept
};

}  // namespace jaxplug::moe
