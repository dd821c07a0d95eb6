// jaxplug_moe_v1:
// (x, w_in, w_out, weights, experts, offset, w_in's scales, w_out's scales)
//     -> (y, pre-activation, scratch)
// jaxplug_moe_grad_v1:
// (those operands, pre-activation, cotangent) -> (the gradients of the first four, scratch)
// Both have the attributes activation, transpose_w_in and transpose_w_out, and with the scales come
// w_in_block_k, w_in_block_n, w_out_block_k and w_out_block_n. The second may lack the scales.
#include "ffi/handler.h"
#include "xla_plugin/ops/moe/cuda/run.h"
#include "xla_plugin/ops/moe/decode.h"

namespace jaxplug::moe {
namespace {

template <bool kGradient>
struct Moe {
  static constexpr std::string_view kTarget = kGradient ? "jaxplug_moe_grad_v1" : "jaxplug_moe_v1";
  static constexpr std::string_view kName = kGradient ? "moe's gradient" : "moe";

  explicit Moe(const Call& call) {
    const bool has_scales = !kGradient || call.num_operands() != 8;
    const size_t layer_operands = has_scales ? 8 : 6;
    call.expect(layer_operands + (kGradient ? 2 : 0), kGradient ? 4 : 2);
    LayerCall layer{.x = call.operand(0, "x"),
                    .w_in = {call.operand(1, "w_in"), call.attribute<bool>("transpose_w_in")},
                    .w_out = {call.operand(2, "w_out"), call.attribute<bool>("transpose_w_out")},
                    .weights = call.operand(3, "weights"),
                    .experts = call.operand(4, "experts"),
                    .offset = call.operand(5, "expert_offset"),
                    .pre_activation = kGradient ? call.operand(layer_operands, "the pre-activation")
                                                : call.result(1, "the pre-activation"),
                    .y = kGradient ? call.operand(layer_operands + 1, "the cotangent")
                                   : call.result(0, "the result"),
                    .activation = call.attribute<std::string_view>("activation"),
                    .scratch = call.scratch()};
    if (has_scales) {
      layer.w_in.scales = call.operand(6, "w_in.scales");
      layer.w_in.block_k = call.attribute<int64_t>("w_in_block_k");
      layer.w_in.block_n = call.attribute<int64_t>("w_in_block_n");
      layer.w_out.scales = call.operand(7, "w_out.scales");
      layer.w_out.block_k = call.attribute<int64_t>("w_out_block_k");
      layer.w_out.block_n = call.attribute<int64_t>("w_out_block_n");
    }
    if (kGradient) {
      problems = decode_backward(
          layer,
          {call.result(0, "the gradient of x"), call.result(1, "the gradient of w_in"),
           call.result(2, "the gradient of w_out"), call.result(3, "the gradient of weights")});
      return;
    }
    problems = decode_forward(layer);
  }

  void on_cuda(const cuda::Stream& stream, cuda::Stage stage) const {
    for (const Problem& problem : problems) run(stream, stage, problem);
  }

  std::vector<Problem> problems;
};

const AttachOperation<Moe<false>> forward;
const AttachOperation<Moe<true>> backward;

}  // namespace
}  // namespace jaxplug::moe
