// jaxplug_quantize_v1(x) -> (values, scales, scratch), with the attributes block_rows and
// block_columns. The scratch is not used.
#include "ffi/handler.h"
#include "xla_plugin/ops/matmul/cuda/quantize.h"

namespace jaxplug::matmul {
namespace {

struct Quantize {
  static constexpr std::string_view kTarget = "jaxplug_quantize_v1", kName = "quantize";

  explicit Quantize(const Call& call) : work(decode(call)) {}

  static Quantization decode(const Call& call) {
    call.expect(1, 2);
    return {call.operand(0, "x"), call.result(0, "values"), call.result(1, "scales"),
            call.attribute<int64_t>("block_rows"), call.attribute<int64_t>("block_columns")};
  }

  void on_cuda(const cuda::Stream& stream, cuda::Stage stage) const { work.run(stream, stage); }

  Quantization work;
};

const AttachOperation<Quantize> attached_quantize;

}  // namespace
}  // namespace jaxplug::matmul
