// Makes the handlers of an operation's target, and attaches them to its row in the table.
//
//   struct Fft {
//     static constexpr std::string_view kTarget = "jaxplug_fft_v1", kName = "fft";
//     explicit Fft(const Call& call);                           // checks and decodes the call
//     void on_cpu(cpu::Executor& executor) const;               // either may be left out
//     void on_cuda(const cuda::Stream& stream, cuda::Stage stage) const;
//   };
//   const AttachOperation<Fft> attached_fft;
#pragma once

#include "ffi/call.h"
#include "ffi/targets.h"
#include "ffi/thread_pool.h"
#include "xla_plugin/cuda/stage.h"

#ifdef JAXPLUG_CUDA
#include "xla_plugin/cuda/stream.h"
#endif

namespace jaxplug {

template <class Operation>
class AttachOperation {
 public:
  AttachOperation() {
    if constexpr (requires { &Operation::on_cpu; })
      AttachHandler({Operation::kTarget, kCpu, on_cpu});
#ifdef JAXPLUG_CUDA
    if constexpr (requires { &Operation::on_cuda; }) {
      AttachHandler({Operation::kTarget, kCuda, on_cuda<ffi::ExecutionStage::kExecute>,
                     on_cuda<ffi::ExecutionStage::kInitialize>});
    }
#endif
  }

 private:
  // `run` takes the operation and XLA's context: a thread pool or a stream.
  template <class Binding, class Run>
  static const ffi::Ffi* bind(Binding binding, Run run, std::initializer_list<ffi::Traits> traits) {
    const auto handle = [run](auto context, auto... call) {
      return guarded(Operation::kName, [&] { run(Operation(Call(call...)), context); });
    };
    return std::move(binding).RemainingArgs().RemainingRets().Attrs().To(handle, traits).release();
  }

  static XLA_FFI_Error* on_cpu(XLA_FFI_CallFrame* frame) {
    constexpr auto run = [](const Operation& operation, ffi::ThreadPool pool) {
      ThreadPoolExecutor executor(pool);
      operation.on_cpu(executor);
    };
    static const ffi::Ffi* handler = bind(ffi::Ffi::Bind().Ctx<ffi::ThreadPool>(), run, {});
    return handler->Call(frame);
  }

#ifdef JAXPLUG_CUDA
  template <ffi::ExecutionStage kStage>
  static XLA_FFI_Error* on_cuda(XLA_FFI_CallFrame* frame) {
    constexpr auto run = [](const Operation& operation, CUstream stream) {
      constexpr bool kExecutes = kStage == ffi::ExecutionStage::kExecute;
      operation.on_cuda(cuda::Stream(stream),
                        kExecutes ? cuda::Stage::kExecute : cuda::Stage::kInitialize);
    };
    static const ffi::Ffi* handler =
        bind(ffi::Ffi::Bind<kStage>().template Ctx<ffi::PlatformStream<CUstream>>(), run,
             {ffi::Traits::kCmdBufferCompatible});
    return handler->Call(frame);
  }
#endif
};

}  // namespace jaxplug
