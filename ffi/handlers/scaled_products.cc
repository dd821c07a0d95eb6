// jaxplug_scaled_matmul_v1(a, a_scales, b, b_scales, bias if has_bias) -> (result, scratch)
// jaxplug_scaled_ragged_dot_v1(a, a_scales, b, b_scales, group_sizes, group_offset) -> the same
//
// The last axis of `b`, as of `a`, is the summed one. Each has the attributes X_block_lines,
// X_block_depth and transpose_X_scales, which OperandScales explains.
#include "ffi/handler.h"
#include "xla_plugin/ops/matmul/cuda/run.h"
#include "xla_plugin/ops/matmul/decode.h"

namespace jaxplug::matmul {
namespace {

OperandScales scales_of(const Call& call, size_t index, std::string_view name) {
  const std::string_view operand = name.substr(0, 1);
  return {.array = call.operand(index, name),
          .block_lines = call.attribute<int64_t>(concat(operand, "_block_lines")),
          .block_depth = call.attribute<int64_t>(concat(operand, "_block_depth")),
          .transposed = call.attribute<bool>(concat("transpose_", name))};
}

ProductScales scales_of(const Call& call) {
  return {scales_of(call, 1, "a_scales"), scales_of(call, 3, "b_scales")};
}

struct ScaledMatmul {
  static constexpr std::string_view kTarget = "jaxplug_scaled_matmul_v1", kName = "matmul";

  explicit ScaledMatmul(const Call& call) {
    const bool has_bias = call.attribute<bool>("has_bias");
    call.expect(4 + has_bias, 1);
    DenseCall dense{.a = call.operand(0, "a"),
                    .b = call.operand(2, "b"),
                    .result = call.result(0, "the result"),
                    .scratch = call.scratch(),
                    .transpose_b = true,
                    .activation = call.attribute<std::string_view>("activation"),
                    .scales = scales_of(call)};
    if (has_bias) dense.bias = call.operand(4, "bias");
    problem = decode_dense(dense);
  }

  void on_cuda(const cuda::Stream& stream, cuda::Stage stage) const { run(stream, stage, problem); }

  Problem problem;
};

struct ScaledRaggedDot {
  static constexpr std::string_view kTarget = "jaxplug_scaled_ragged_dot_v1", kName = "ragged_dot";

  explicit ScaledRaggedDot(const Call& call) {
    call.expect(6, 1);
    const GroupedCall grouped{call.operand(0, "a"),
                              call.operand(2, "b"),
                              call.operand(4, "group_sizes"),
                              call.operand(5, "group_offset"),
                              call.result(0, "the result"),
                              call.scratch(),
                              scales_of(call)};
    problem = decode_grouped(grouped, /*transpose_rhs=*/true);
  }

  void on_cuda(const cuda::Stream& stream, cuda::Stage stage) const { run(stream, stage, problem); }

  Problem problem;
};

const AttachOperation<ScaledMatmul> dense;
const AttachOperation<ScaledRaggedDot> grouped;

}  // namespace
}  // namespace jaxplug::matmul
