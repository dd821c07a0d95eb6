// jaxplug_recurrence_v1(a, b, initial) -> (h, scratch)
// jaxplug_recurrence_grad_v1(a, h_grad, initial, h) -> (b_grad, a_grad, initial_grad, scratch)
// Both have the attributes axis, memory_axis and reverse. jaxplug_recurrence_mixed_v1 and
// jaxplug_recurrence_mixed_grad_v1 are the same for arrays that differ in type.
#include "ffi/handler.h"
#include "xla_plugin/ops/recurrence/cpu/run.h"
#include "xla_plugin/ops/recurrence/cuda/run.h"
#include "xla_plugin/ops/recurrence/decode.h"

namespace jaxplug::recurrence {
namespace {

constexpr std::string_view kTargets[2][2] = {
    {"jaxplug_recurrence_v1", "jaxplug_recurrence_grad_v1"},
    {"jaxplug_recurrence_mixed_v1", "jaxplug_recurrence_mixed_grad_v1"}};

template <Types kTypes, bool kBackward>
struct Recurrence {
  static constexpr std::string_view kTarget = kTargets[kTypes == Types::kMixed][kBackward];
  static constexpr std::string_view kName = "linear_recurrence";

  explicit Recurrence(const Call& call) : scratch(call.scratch()) {
    call.expect(kBackward ? 4 : 3, kBackward ? 3 : 1);
    const Time time{call.attribute<int64_t>("axis"), call.attribute<int64_t>("memory_axis"),
                    call.attribute<bool>("reverse")};
    const Array a = call.operand(0, "a"), initial = call.operand(2, "initial");
    if constexpr (kBackward) {
      problem = make_backward(a, call.operand(1, "h_grad"), initial, call.operand(3, "h"),
                              call.result(0, "b_grad"), call.result(1, "a_grad"),
                              call.result(2, "initial_grad"), time, kTypes);
    } else {
      problem = make_forward(a, call.operand(1, "b"), initial, call.result(0, "h"), time, kTypes);
    }
  }

  void on_cpu(cpu::Executor& executor) const { cpu::run_recurrence(problem, executor); }

  void on_cuda(const cuda::Stream& stream, cuda::Stage stage) const {
    run(stream, stage, problem, scratch);
  }

  Scratch scratch;
  Problem problem;
};

const AttachOperation<Recurrence<Types::kUniform, false>> forward;
const AttachOperation<Recurrence<Types::kUniform, true>> backward;
const AttachOperation<Recurrence<Types::kMixed, false>> mixed_forward;
const AttachOperation<Recurrence<Types::kMixed, true>> mixed_backward;

}  // namespace
}  // namespace jaxplug::recurrence
