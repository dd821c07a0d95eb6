#include "tests/native/recording_driver.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <memory>
#include <mutex>

#include "embedded_kernels.h"
#include "xla_plugin/cuda/driver.h"
#include "xla_plugin/cuda/kernels/upload_payload.h"

namespace jaxplug::testing {
namespace {

using Destructor = std::function<void()>;

struct FakeContext {
  unsigned long long id;
  int capability;
  bool is_capturing = false;
  std::vector<Destructor> graph_objects = {};
};

std::mutex mutex;
std::map<std::string_view, int> calls;  // views, so that counting does not allocate
std::map<std::string, CUresult, std::less<>> failures;
std::map<std::string, FakeModule> modules;
std::deque<FakeContext> contexts;
thread_local std::vector<CUcontext> context_stack{nullptr};

CUresult record(const char* function) {
  std::lock_guard lock(mutex);
  ++calls[function];
  auto failure = failures.find(function);
  return failure == failures.end() ? CUDA_SUCCESS : failures.extract(failure).mapped();
}

template <class Payload>
FakeKernel upload_kernel() {
  return {{sizeof(Payload), sizeof(void*), sizeof(int)}, [](const CUlaunchConfig&, void** p) {
            size_t bytes = *static_cast<int*>(p[2]) * sizeof(kernels::UploadWord);
            std::memcpy(*static_cast<void**>(p[1]), p[0], bytes);
          }};
}

// Each of these has its driver function's name and parameters. The rest just succeed.
struct Behaviour {
  static CUresult cuCtxGetCurrent(CUcontext* context) {
    return give(context, context_stack.back());
  }
  static CUresult cuCtxGetDevice(CUdevice* device) {
    return give(device, reinterpret_cast<FakeContext*>(context_stack.back())->capability);
  }
  static CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
    return give(id, reinterpret_cast<FakeContext*>(context)->id);
  }
  static CUresult cuCtxPushCurrent(CUcontext context) {
    context_stack.push_back(context);
    return CUDA_SUCCESS;
  }
  static CUresult cuCtxPopCurrent(CUcontext*) {
    context_stack.pop_back();
    return CUDA_SUCCESS;
  }
  static CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
    return give(context, reinterpret_cast<CUcontext>(stream));
  }
  static CUresult cuStreamGetId(CUstream stream, unsigned long long* id) {
    return give(id, reinterpret_cast<FakeContext*>(stream)->id);
  }
  static CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
    const bool is_capturing = reinterpret_cast<FakeContext*>(stream)->is_capturing;
    return give(status,
                is_capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE);
  }
  static CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status,
                                         cuuint64_t*, CUgraph* graph, auto...) {
    *graph = reinterpret_cast<CUgraph>(stream);
    return cuStreamIsCapturing(stream, status);
  }
  static CUresult cuUserObjectCreate(CUuserObject* object, void* data, CUhostFn destroy, auto...) {
    return give(object, reinterpret_cast<CUuserObject>(new Destructor([=] { destroy(data); })));
  }
  static CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, auto...) {
    const std::unique_ptr<Destructor> moved(reinterpret_cast<Destructor*>(object));
    reinterpret_cast<FakeContext*>(graph)->graph_objects.push_back(*moved);
    return CUDA_SUCCESS;
  }
  static CUresult cuDriverGetVersion(int* version) { return give(version, 13000); }
  static CUresult cuEventCreate(CUevent* event, unsigned) { return give(event, nullptr); }
  static CUresult cuStreamCreate(CUstream* stream, unsigned) { return give(stream, nullptr); }
  static CUresult cuMemAlloc(CUdeviceptr* address, size_t) { return give(address, 256); }
  static CUresult cuGetErrorName(CUresult, const char** name) {
    return give(name, "CUDA_ERROR_FAKE");
  }

  static CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice capability) {
    switch (which) {
      case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        return give(value, capability / 10);
      case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
        return give(value, capability % 10);
      case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        return give(value, kFakeSmCount);
      default:
        return give(value, (capability == 89 ? 99 : 227) * 1024);
    }
  }

  static CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned, CUjit_option*,
                                     void**) {
    std::lock_guard lock(mutex);
    return give_entry(module, modules, static_cast<const char*>(image), CUDA_ERROR_INVALID_IMAGE);
  }
  static CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    return give_entry(function, reinterpret_cast<FakeModule*>(module)->kernels, name,
                      CUDA_ERROR_NOT_FOUND);
  }
  static CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t* bytes, CUmodule module,
                                    const char* name) {
    std::pair<void*, size_t>* symbol;
    auto& symbols = reinterpret_cast<FakeModule*>(module)->symbols;
    if (CUresult result = give_entry(&symbol, symbols, name, CUDA_ERROR_NOT_FOUND)) return result;
    *bytes = symbol->second;
    return give(address, reinterpret_cast<CUdeviceptr>(symbol->first));
  }
  static CUresult cuFuncGetAttribute(int* value, CUfunction_attribute which, CUfunction) {
    return give(value, which == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0);
  }
  static CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t*, size_t* size) {
    const auto& sizes = reinterpret_cast<FakeKernel*>(function)->parameter_sizes;
    return index < sizes.size() ? give(size, sizes[index]) : CUDA_ERROR_INVALID_VALUE;
  }
  static CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* count, CUfunction, int, size_t) {
    return give(count, kFakeBlocksPerSm);
  }
  static CUresult cuOccupancyMaxActiveClusters(int* count, CUfunction, const CUlaunchConfig*) {
    return give(count, kFakeSmCount);
  }

  static CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function,
                                   void** parameters, void**) {
    reinterpret_cast<FakeKernel*>(function)->run(*config, parameters);
    return CUDA_SUCCESS;
  }
  static CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream) {
    std::memset(reinterpret_cast<void*>(to), value, bytes);
    return CUDA_SUCCESS;
  }
  static CUresult cuMemsetD2D8Async(auto... arguments) { return fill_rows(arguments...); }
  static CUresult cuMemsetD2D16Async(auto... arguments) { return fill_rows(arguments...); }
  static CUresult cuMemsetD2D32Async(auto... arguments) { return fill_rows(arguments...); }
  static CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* copy, CUstream stream) {
    for (size_t row = 0; row < copy->Height; ++row) {
      cuMemcpyDtoDAsync(copy->dstDevice + row * copy->dstPitch,
                        copy->srcDevice + row * copy->srcPitch, copy->WidthInBytes, stream);
    }
    return CUDA_SUCCESS;
  }
  static CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream) {
    std::memcpy(reinterpret_cast<void*>(to), reinterpret_cast<void*>(from), bytes);
    return CUDA_SUCCESS;
  }
  static CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType, cuuint32_t rank,
                                         void* address, const cuuint64_t* shape,
                                         const cuuint64_t* byte_strides, auto...) {
    FakeTensorMap fake{address, rank, {}, {}};
    std::copy_n(shape, rank, fake.shape);
    std::copy_n(byte_strides, rank - 1, fake.byte_strides);
    *map = {};
    std::memcpy(map, &fake, sizeof fake);
    return CUDA_SUCCESS;
  }

 private:
  template <class T>
  static CUresult fill_rows(CUdeviceptr to, size_t pitch, T value, size_t width, size_t rows,
                            CUstream) {
    for (size_t row = 0; row < rows; ++row)
      std::fill_n(reinterpret_cast<T*>(to + row * pitch), width, value);
    return CUDA_SUCCESS;
  }

  template <class T, class Value>
  static CUresult give(T* out, Value value) {
    *out = value;
    return CUDA_SUCCESS;
  }

  template <class Handle, class Map>
  static CUresult give_entry(Handle* out, Map& entries, const char* key, CUresult missing) {
    auto found = entries.find(key);
    return found == entries.end() ? missing : give(out, reinterpret_cast<Handle>(&found->second));
  }
};

// Makes a type depend on a template's arguments, so that `requires` may look into it.
template <class T, class... Unused>
struct Deferred : T {};

cuda::Driver make_driver() {
  cuda::Driver table;
#define JAXPLUG_FAKE(name)                                           \
  table.name = [](auto... arguments) {                               \
    using Fake = Deferred<Behaviour, decltype(arguments)...>;        \
    CUresult result = record(#name);                                 \
    if constexpr (requires { Fake::name(arguments...); }) {          \
      if (result == CUDA_SUCCESS) result = Fake::name(arguments...); \
    }                                                                \
    return result;                                                   \
  };
  JAXPLUG_DRIVER_FUNCTIONS(JAXPLUG_FAKE)
#undef JAXPLUG_FAKE
  return table;
}

}  // namespace

void install_recording_driver() {
  static const cuda::Driver table = make_driver();
  cuda::use_driver(table);
  // A binary's text ends at its first zero byte.
  define_module(kernels::upload.begin,
                {{{"jaxplug_upload_small", upload_kernel<kernels::SmallPayload>()},
                  {"jaxplug_upload_large", upload_kernel<kernels::LargePayload>()}},
                 {}});
}

void define_module(const std::string& image, FakeModule module) {
  std::lock_guard lock(mutex);
  modules.try_emplace(image, std::move(module));
}

CUstream make_context(int capability) {
  std::lock_guard lock(mutex);
  contexts.push_back({contexts.size(), capability});
  return reinterpret_cast<CUstream>(&contexts.back());
}

FakeGraph::FakeGraph(CUstream stream, const std::function<void()>& captured) {
  FakeContext& context = *reinterpret_cast<FakeContext*>(stream);
  context.is_capturing = true;
  captured();
  context.is_capturing = false;
  objects_.swap(context.graph_objects);
}

FakeGraph::~FakeGraph() {
  for (const Destructor& destroy : objects_) destroy();
}

std::map<std::string, int> recorded_calls() {
  std::lock_guard lock(mutex);
  return {calls.begin(), calls.end()};
}

void reset_recorded_calls() {
  std::lock_guard lock(mutex);
  calls.clear();
}

void fail_next(const std::string& function, CUresult result) {
  std::lock_guard lock(mutex);
  failures[function] = result;
}

}  // namespace jaxplug::testing
