// jaxplug_convolve_2d_v1(x, k) -> (y, scratch), with the attributes row_start and column_start.
#include "ffi/handler.h"
#include "xla_plugin/ops/convolve_2d/cpu/run.h"
#include "xla_plugin/ops/convolve_2d/cuda/run.h"

namespace jaxplug::convolve_2d {
namespace {

struct Convolve2d {
  static constexpr std::string_view kTarget = "jaxplug_convolve_2d_v1", kName = "fftconvolve";

  explicit Convolve2d(const Call& call) : scratch(call.scratch()) {
    call.expect(2, 1);
    problem =
        make_problem(call.operand(0, "x"), call.operand(1, "k"), call.result(0, "y"),
                     call.attribute<int64_t>("row_start"), call.attribute<int64_t>("column_start"));
  }

  void on_cpu(cpu::Executor& executor) const { cpu::convolve_images(problem, executor); }

  void on_cuda(const cuda::Stream& stream, cuda::Stage stage) const {
    run(stream, stage, problem, scratch);
  }

  Scratch scratch;
  Problem problem;
};

const AttachOperation<Convolve2d> attached_convolve_2d;

}  // namespace
}  // namespace jaxplug::convolve_2d
