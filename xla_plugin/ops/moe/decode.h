// Checks the arrays of the layer's two targets, and turns them into a problem for each example.
//
// Every array has one batch axis before the shapes given here. Both d and n are multiples of 8, or
// with FP8 matrices of 16. m is 2 n for a gated activation, and otherwise n.
#pragma once

#include <string_view>
#include <vector>

#include "xla_plugin/ops/moe/problem.h"

namespace jaxplug::moe {

struct MatrixOperand {
  Array values;
  bool transposed = false;  // stored with the last two axes swapped, like its scales
  // Read only if the values are FP8. A block's length along the sum is a multiple of 128, and 0
  // stands for a whole axis.
  Array scales = {};
  int64_t block_k = 0, block_n = 0;
};

struct LayerCall {
  Array x;                 // (tokens, d)
  MatrixOperand w_in;      // (experts, d, m)
  MatrixOperand w_out;     // (experts, n, d)
  Array weights, experts;  // (tokens, top_k)
  Array offset;            // ()
  Array pre_activation;    // (tokens, top_k, m): zero for a slot that chose none of the experts
  Array y;                 // (tokens, d)
  std::string_view activation;
  Scratch scratch;
};

// Each has the shape of its operand, or is empty if it is not wanted. The last is float32.
struct GradientResults {
  Array x, w_in, w_out, weights;
};

// The pre-activation is empty unless it is to be kept.
std::vector<Problem> decode_forward(const LayerCall& call);

// `call.y` is the cotangent.
std::vector<Problem> decode_backward(const LayerCall& call, const GradientResults& results);

}  // namespace jaxplug::moe
