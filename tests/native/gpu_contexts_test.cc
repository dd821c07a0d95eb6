// Needs a GPU: two real contexts on it each load a binary once.
#include <dlfcn.h>

#include "tests/native/two_contexts.h"

namespace jaxplug::testing {
namespace {

constexpr char kCountPtx[] = R"(
.version 7.0
.target sm_80
.address_size 64
.visible .entry count(.param .u64 counter) {
  .reg .u64 address;
  ld.param.u64 address, [counter];
  red.add.u32 [address], 1;
  ret;
})";

// The engine itself never starts the driver, makes contexts or reads results back.
#define QUOTE(symbol) #symbol
#define CALL(name, ...) \
  cuda::check(reinterpret_cast<decltype(&name)>(dlsym(library, QUOTE(name)))(__VA_ARGS__), #name)

TEST_CASE("a binary loads once in each real context") {
  const cuda::Driver& driver = cuda::driver();
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  CALL(cuInit, 0);
  std::array<CUstream, 2> streams;
  std::array<CUdeviceptr, 2> counters;
  for (int i : {0, 1}) {
    CUcontext context;
    CALL(cuCtxCreate, &context, nullptr, 0, 0);
    CALL(cuStreamCreate, &streams[i], CU_STREAM_NON_BLOCKING);
    CALL(cuMemAlloc, &counters[i], kThreads * sizeof(int));
    CALL(cuMemsetD8Async, counters[i], 0, kThreads * sizeof(int), streams[i]);
    driver.cuCtxPopCurrent(&context);
  }

  expect_one_load_in_each_context(
      streams, {reinterpret_cast<int*>(counters[0]), reinterpret_cast<int*>(counters[1])},
      binary_of({image(0, 80, 0, kCountPtx)}));

  for (int t = 0; t < kThreads; ++t) {
    cuda::Stream current(streams[t % 2]);
    int count;
    CALL(cuStreamSynchronize, current.handle());
    CALL(cuMemcpyDtoH, &count, counters[t % 2] + t * sizeof(int), sizeof count);
    CHECK_MESSAGE(count == kLaunches / kThreads, "thread ", t, " counted ", count);
  }
}

}  // namespace
}  // namespace jaxplug::testing
