// jaxplug_dct_v1(x) -> (y, scratch), with the attributes of DctAttributes. It needs no scratch.
#include "ffi/handler.h"
#include "xla_plugin/ops/dct/cpu/run.h"
#include "xla_plugin/ops/dct/cuda/run.h"

namespace jaxplug {
namespace {

struct Dct {
  static constexpr std::string_view kTarget = "jaxplug_dct_v1", kName = "dct";

  explicit Dct(const Call& call) : x(call.operand(0, "x")), y(call.result(0, "y")) {
    call.expect(1, 1);
    problem = make_dct_problem(x, y,
                               {.axis = call.attribute<int64_t>("axis"),
                                .num_axes = call.attribute<int64_t>("num_axes"),
                                .sine = call.attribute<bool>("sine"),
                                .type = call.attribute<int64_t>("type"),
                                .scale = call.attribute<std::string_view>("scale"),
                                .end_weight = call.attribute<int64_t>("end_weight")});
  }

  void on_cpu(cpu::Executor& executor) const { cpu::dct(problem, x.data, y.data, executor); }

  void on_cuda(const cuda::Stream& stream, cuda::Stage stage) const {
    gpu_fft::dct(stream, stage, problem, x.data, y.data);
  }

  Array x, y;
  DctProblem problem;
};

const AttachOperation<Dct> attached_dct;

}  // namespace
}  // namespace jaxplug
