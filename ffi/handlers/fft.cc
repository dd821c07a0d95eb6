// jaxplug_fft_v1(x, length) -> (y, scratch), with the attributes axis, inverse and scale.
#include "ffi/handler.h"
#include "xla_plugin/ops/fft/cpu/run.h"
#include "xla_plugin/ops/fft/cuda/run.h"

namespace jaxplug {
namespace {

struct Fft {
  static constexpr std::string_view kTarget = "jaxplug_fft_v1", kName = "fft";

  explicit Fft(const Call& call)
      : x(call.operand(0, "x")), y(call.result(0, "y")), scratch(call.scratch()) {
    call.expect(2, 1);
    problem = make_fft_problem(x, y, call.attribute<int64_t>("axis"),
                               call.shape_operand(1, "length"), call.attribute<bool>("inverse"),
                               call.attribute<std::string_view>("scale"));
  }

  // The scratch goes unused: work memory depends on the threads that there are at run time.
  void on_cpu(cpu::Executor& executor) const { cpu::fft(problem, x.data, y.data, executor); }

  void on_cuda(const cuda::Stream& stream, cuda::Stage stage) const {
    gpu_fft::fft(stream, stage, problem, x.data, y.data, scratch);
  }

  Array x, y;
  Scratch scratch;
  FftProblem problem;
};

const AttachOperation<Fft> attached_fft;

}  // namespace
}  // namespace jaxplug
