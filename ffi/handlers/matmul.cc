// jaxplug_matmul_v1(a, b, bias if has_bias, addend if has_addend) -> (result, scratch)
#include "ffi/handler.h"
#include "xla_plugin/ops/matmul/cuda/run.h"
#include "xla_plugin/ops/matmul/decode.h"

namespace jaxplug::matmul {
namespace {

struct Matmul {
  static constexpr std::string_view kTarget = "jaxplug_matmul_v1", kName = "matmul";

  explicit Matmul(const Call& call) {
    const bool has_bias = call.attribute<bool>("has_bias");
    const bool has_addend = call.attribute<bool>("has_addend");
    const size_t operands = 2 + has_bias + has_addend;
    require(call.num_operands() == operands, "has_bias and has_addend call for ", operands,
            " operands, not ", call.num_operands());
    call.expect(operands, 1);
    DenseCall dense{.a = call.operand(0, "a"),
                    .b = call.operand(1, "b"),
                    .result = call.result(0, "the result"),
                    .scratch = call.scratch(),
                    .transpose_a = call.attribute<bool>("transpose_a"),
                    .transpose_b = call.attribute<bool>("transpose_b"),
                    .activation = call.attribute<std::string_view>("activation"),
                    .overlapped = call.attribute<bool>("overlapped")};
    if (has_bias) dense.bias = call.operand(2, "bias");
    if (has_addend) dense.addend = call.operand(operands - 1, "the addend");
    problem = decode_dense(dense);
  }

  void on_cuda(const cuda::Stream& stream, cuda::Stage stage) const { run(stream, stage, problem); }

  Problem problem;
};

const AttachOperation<Matmul> attached_matmul;

}  // namespace
}  // namespace jaxplug::matmul
