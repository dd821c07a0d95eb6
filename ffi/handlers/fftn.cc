// jaxplug_fftn_v1(x, lengths) -> (y, scratch), with the attributes axis, inverse and scale.
#include "ffi/handler.h"
#include "xla_plugin/ops/fft/cpu/several_axes.h"
#include "xla_plugin/ops/fft/cuda/run.h"

namespace jaxplug {
namespace {

// The sizes that follow the batch's axes and a 0.
Shape lengths_in(const Array& operand, int64_t axis) {
  require(axis >= 0 && axis < operand.rank() && operand.shape[axis] == 0,
          "lengths must be an empty array with size 0 on axis ", axis, ", and then the lengths");
  return operand.shape.subspan(axis + 1);
}

struct Fftn {
  static constexpr std::string_view kTarget = "jaxplug_fftn_v1", kName = "fftn";

  explicit Fftn(const Call& call)
      : x(call.operand(0, "x")), y(call.result(0, "y")), scratch(call.scratch()) {
    call.expect(2, 1);
    const int64_t axis = call.attribute<int64_t>("axis");
    problem = make_fftn_problem(x, y, axis, lengths_in(call.operand(1, "lengths"), axis),
                                call.attribute<bool>("inverse"),
                                call.attribute<std::string_view>("scale"));
  }

  void on_cpu(cpu::Executor& executor) const { cpu::fftn(problem, x.data, y.data, executor); }

  void on_cuda(const cuda::Stream& stream, cuda::Stage stage) const {
    gpu_fft::fftn(stream, stage, problem, x.data, y.data, scratch);
  }

  Array x, y;
  Scratch scratch;
  FftnProblem problem;
};

const AttachOperation<Fftn> attached_fftn;

}  // namespace
}  // namespace jaxplug
