// jaxplug_stft_v1(x, window) -> (y, scratch), with the attributes hop, pad, pad_mode and power.
// jaxplug_istft_v1(z, window) -> (y, scratch), with the attributes hop, start and normalize.
// Neither needs scratch.
#include "ffi/handler.h"
#include "xla_plugin/ops/stft/cpu/run.h"
#include "xla_plugin/ops/stft/cuda/run.h"

namespace jaxplug {
namespace {

struct Stft {
  static constexpr std::string_view kTarget = "jaxplug_stft_v1", kName = "stft";

  explicit Stft(const Call& call)
      : x(call.operand(0, "x")), window(call.operand(1, "window")), y(call.result(0, "y")) {
    call.expect(2, 1);
    problem = make_stft_problem(
        x, window, y, call.attribute<int64_t>("hop"), call.attribute<int64_t>("pad"),
        call.attribute<std::string_view>("pad_mode"), call.attribute<double>("power"));
  }

  void on_cpu(cpu::Executor& executor) const {
    cpu::stft(problem, x.data, window.data, y.data, executor);
  }

  void on_cuda(const cuda::Stream& stream, cuda::Stage stage) const {
    gpu_fft::stft(stream, stage, problem, x.data, window.data, y.data);
  }

  Array x, window, y;
  StftProblem problem;
};

struct Istft {
  static constexpr std::string_view kTarget = "jaxplug_istft_v1", kName = "istft";

  explicit Istft(const Call& call)
      : z(call.operand(0, "z")), window(call.operand(1, "window")), y(call.result(0, "y")) {
    call.expect(2, 1);
    problem =
        make_istft_problem(z, window, y, call.attribute<int64_t>("hop"),
                           call.attribute<int64_t>("start"), call.attribute<bool>("normalize"));
  }

  void on_cpu(cpu::Executor& executor) const {
    cpu::istft(problem, z.data, window.data, y.data, executor);
  }

  void on_cuda(const cuda::Stream& stream, cuda::Stage stage) const {
    gpu_fft::istft(stream, stage, problem, z.data, window.data, y.data);
  }

  Array z, window, y;
  IstftProblem problem;
};

const AttachOperation<Stft> attached_stft;
const AttachOperation<Istft> attached_istft;

}  // namespace
}  // namespace jaxplug
