// jaxplug_convolve_v1(x, k, start) -> (y, scratch), with the attribute correlate.
#include "ffi/handler.h"
#include "xla_plugin/ops/convolve/cpu/run.h"
#include "xla_plugin/ops/convolve/cuda/run.h"

namespace jaxplug {
namespace {

struct Convolve {
  static constexpr std::string_view kTarget = "jaxplug_convolve_v1", kName = "fftconvolve";

  explicit Convolve(const Call& call)
      : x(call.operand(0, "x")),
        k(call.operand(1, "k")),
        y(call.result(0, "y")),
        scratch(call.scratch()) {
    call.expect(3, 1);
    problem = make_convolve_problem(x, k, y, call.shape_operand(2, "start"),
                                    call.attribute<bool>("correlate"));
    const bool has_data = element_count(y.shape) > 0 && y.data != nullptr;
    require(!has_data || (y.data != x.data && y.data != k.data), "y must not alias an operand");
  }

  void on_cpu(cpu::Executor& executor) const {
    cpu::convolve(problem, x.data, k.data, y.data, executor);
  }

  void on_cuda(const cuda::Stream& stream, cuda::Stage stage) const {
    gpu_fft::convolve(stream, stage, problem, x.data, k.data, y.data, scratch);
  }

  Array x, k, y;
  Scratch scratch;
  ConvolveProblem problem;
};

const AttachOperation<Convolve> attached_convolve;

}  // namespace
}  // namespace jaxplug
