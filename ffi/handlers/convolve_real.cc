// jaxplug_convolve_real_v1(x, k) -> (y, scratch), with the attribute correlate, and
// jaxplug_convolve_grad_v1(y_grad, x, k) -> (x_grad, k_grad, scratch).
// Both have the attributes start, axis and layout.
#include "ffi/handler.h"
#include "xla_plugin/ops/convolve/cpu/real_run.h"
#include "xla_plugin/ops/convolve/cuda/real_run.h"

namespace jaxplug::convolution {
namespace {

Storage storage_of(const Call& call) {
  return {call.attribute<int64_t>("axis"), call.attribute<std::string_view>("layout")};
}

void require_apart(const Array& result, std::initializer_list<Array> operands) {
  if (element_count(result.shape) == 0 || result.data == nullptr) return;
  for (const Array& operand : operands) {
    require(element_count(operand.shape) == 0 || result.data != operand.data, result.name,
            " must not alias ", operand.name);
  }
}

struct Decoded {
  void on_cpu(cpu::Executor& executor) const { run(problem, buffers, executor); }

  void on_cuda(const cuda::Stream& stream, cuda::Stage stage) const {
    run(stream, stage, problem, buffers, scratch);
  }

  RealProblem problem;
  Buffers buffers;
  Scratch scratch;
};

struct Forward : Decoded {
  static constexpr std::string_view kTarget = "jaxplug_convolve_real_v1", kName = "fftconvolve";

  explicit Forward(const Call& call) {
    call.expect(2, 1);
    const Array x = call.operand(0, "x"), k = call.operand(1, "k"), y = call.result(0, "y");
    problem = make_forward(x, k, y, call.attribute<int64_t>("start"),
                           call.attribute<bool>("correlate"), storage_of(call));
    require_apart(y, {x, k});
    buffers = {x.data, k.data, y.data};
    scratch = call.scratch();
  }
};

struct Backward : Decoded {
  static constexpr std::string_view kTarget = "jaxplug_convolve_grad_v1";
  static constexpr std::string_view kName = "fftconvolve (backward)";

  explicit Backward(const Call& call) {
    call.expect(3, 2);
    const Array y = call.operand(0, "y_grad"), x = call.operand(1, "x"), k = call.operand(2, "k");
    const Array x_grad = call.result(0, "x_grad"), k_grad = call.result(1, "k_grad");
    problem =
        make_backward(y, x, k, x_grad, k_grad, call.attribute<int64_t>("start"), storage_of(call));
    require_apart(x_grad, {y, x, k});
    require_apart(k_grad, {y, x, k});
    buffers = {x.data, k.data, y.data, x_grad.data, k_grad.data};
    scratch = call.scratch();
  }
};

const AttachOperation<Forward> forward;
const AttachOperation<Backward> backward;

}  // namespace
}  // namespace jaxplug::convolution
