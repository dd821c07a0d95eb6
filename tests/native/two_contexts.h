// The check that a binary loads once in each context, shared by the real and the recording driver.
#pragma once

#include <doctest/doctest.h>

#include <array>
#include <atomic>
#include <thread>

#include "tests/native/plans.h"
#include "xla_plugin/cuda/driver.h"
#include "xla_plugin/cuda/host/call.h"
#include "xla_plugin/cuda/launch/binary.h"
#include "xla_plugin/cuda/replay/replay.h"

namespace jaxplug::testing {

inline constexpr int kThreads = 8, kLaunches = 1000;

// One launch of `count`, as if recorded on this GPU.
inline std::string counting_recording(const std::string& binary, const cuda::Device& device) {
  std::string body = integers({device.capability, device.sm_count, /* alignment */ 4, 0});
  body += integers({2, /* operand */ 0, 0, 0, /* in place */ 2, 0, 0, /* their sizes */ 2, 4, 4});
  body += integers({1}) + counted(sha256(binary)) + integers({/* places */ 1, 1, 0});
  body += integers({/* steps */ 1, 0, 0}) + counted("count");
  body += integers({1, 1, 1, 1, 1, 1, /* shared */ 0, 1, 1, 1, 0});
  body += integers({1}) + counted(std::string(8, 0)) + integers({1, 0, 0});
  return "JAXPLUGR" + integers({1}) + sha256(body) + body;
}

// A host function that launches `count` on the default stream of whichever context is current.
inline int count_on_the_default_stream(void* binary, void** parameters, char*) {
  const std::string& code = *static_cast<const std::string*>(binary);
  CUcontext current;
  cuda::driver().cuCtxGetCurrent(&current);
  cuda::Module& module = cuda::Context::of(current).module(
      sha256(code), [&] { return cuda::select_image(code, sha256(code), 80); });
  module.function("count").launch({}, CU_STREAM_LEGACY, parameters);
  return 0;
}

// Thread t works on streams[t % 2], and counts in counters[t % 2][t]: by a launch, a recording and
// a host function in turn.
inline void expect_one_load_in_each_context(std::array<CUstream, 2> streams,
                                            std::array<int*, 2> counters,
                                            const std::string& binary) {
  static cuda::Driver inner, counting;
  static std::array<CUcontext, 2> contexts;
  static std::array<std::atomic<int>, 2> loads;
  inner = counting = cuda::driver();
  for (int i : {0, 1}) inner.cuStreamGetCtx(streams[i], &contexts[i]);
  counting.cuModuleLoadDataEx = [](auto... arguments) {
    CUcontext current;
    inner.cuCtxGetCurrent(&current);
    ++loads[current == contexts[1]];
    return inner.cuModuleLoadDataEx(arguments...);
  };
  cuda::use_driver(counting);

  std::string plan = counting_plan(binary);
  const HostFunction function{.plan = parse_plan(plan),
                              .entry = count_on_the_default_stream,
                              .function = const_cast<std::string*>(&binary)};
  std::vector<std::jthread> threads;
  for (int t = 0; t < kThreads; ++t) {
    threads.emplace_back([&, t] {
      auto* data = reinterpret_cast<std::byte*>(counters[t % 2] + t);
      const DeviceBuffer buffers[] = {{data, {}, 4, false}, {data, {}, 4, true}};
      for (int i = t; i < t + kLaunches / kThreads; ++i) {
        const cuda::Stream stream(streams[t % 2]);
        if (i % 3 == 0) {
          cuda::launch(stream, plan, binary, buffers);
        } else if (i % 3 == 1) {
          const std::string recording = counting_recording(binary, stream.context().device());
          cuda::replay(
              stream, recording, [&](size_t) { return std::string_view(binary); }, buffers);
        } else {
          cuda::call(stream, function, buffers);
        }
      }
    });
  }
  threads.clear();
  cuda::use_driver(inner);
  CHECK_MESSAGE((loads[0] == 1 && loads[1] == 1), loads[0].load(), " and ", loads[1].load(),
                " loads");
}

}  // namespace jaxplug::testing
