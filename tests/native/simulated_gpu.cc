// Our CUDA handlers for XLA's CPU, over a driver that hands their kernels to the
// simulator. See tests/simulator/gpu.py.
#include <algorithm>
#include <cstring>
#include <list>

#include "embedded_kernels.h"
#include "ffi/boundary.h"
#include "ffi/targets.h"
#include "tests/native/recording_driver.h"
#include "xla_plugin/cuda/driver.h"
#include "xla_plugin/simulator/launch.h"
#include "xla_plugin/simulator/tensor_map.h"

#define EXPORTED extern "C" [[gnu::visibility("default")]]

// On a machine with a GPU the handlers would find cuFFT, and give it addresses on the host.
extern "C" void* __wrap_dlopen(const char*, int) { return nullptr; }

namespace jaxplug::testing {
namespace {

using simulator::ByteState;

struct Buffer {
  std::string name;
  std::byte* data;
  size_t bytes;
  std::vector<ByteState> states;  // from one launch to the next; none if it is read-only
};

struct Module {
  std::string ptx;
  std::map<std::string, std::string> variables;  // the contents of those that have been used

  std::string& contents(const simulator::Global& variable) {
    const auto [found, is_new] = variables.try_emplace(variable.name, variable.initial);
    if (is_new) found->second.resize(variable.bytes);
    return found->second;
  }
};

constexpr size_t kMostVariables = 64;

std::list<Buffer> tables, of_call;
std::map<std::string, std::string> listings;  // of our own kernels, by their files' names
std::map<CUmodule, std::unique_ptr<Module>> modules;
std::map<CUfunction, std::pair<Module*, std::string>> kernels;
cuda::Driver recording;

Buffer* buffer_at(uint64_t address) {
  for (auto* buffers : {&of_call, &tables}) {
    for (Buffer& buffer : *buffers) {
      if (address - reinterpret_cast<uint64_t>(buffer.data) < buffer.bytes) return &buffer;
    }
  }
  return nullptr;
}

void define(CUdeviceptr address, size_t bytes) {
  Buffer* buffer = buffer_at(address);
  if (!buffer || buffer->states.empty()) return;
  std::fill_n(&buffer->states[address - reinterpret_cast<uint64_t>(buffer->data)], bytes,
              ByteState::kDefined);
}

void define_rows(CUdeviceptr address, size_t pitch, size_t bytes, size_t rows) {
  for (size_t row = 0; row < rows; ++row) define(address + row * pitch, bytes);
}

template <auto kFill>
CUresult fill_rows(CUdeviceptr to, size_t pitch, auto value, size_t width, size_t rows,
                   CUstream stream) {
  define_rows(to, pitch, width * sizeof value, rows);
  return (recording.*kFill)(to, pitch, value, width, rows, stream);
}

LaunchConfig config_of(const CUlaunchConfig& given) {
  LaunchConfig config{{given.gridDimX, given.gridDimY, given.gridDimZ},
                      {given.blockDimX, given.blockDimY, given.blockDimZ},
                      given.sharedMemBytes};
  for (const CUlaunchAttribute& attribute : std::span(given.attrs, given.numAttrs)) {
    const auto [x, y, z] = attribute.value.clusterDim;
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) config.cluster = {x, y, z};
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) config.cooperative = true;
  }
  return config;
}

// Any word of the parameters that points into a buffer becomes the simulator's address for it.
CUresult launch(const CUlaunchConfig* config, CUfunction function, void** parameters, void**) {
  const auto kernel = kernels.find(function);
  if (kernel == kernels.end())
    return recording.cuLaunchKernelEx(config, function, parameters, nullptr);
  const auto& [module, name] = kernel->second;
  const auto program = simulator::load_program(module->ptx, name);
  simulator::GlobalMemory memory(*program);
  for (const simulator::Variable& declared : program->parameters) {
    std::memcpy(memory.parameters() + declared.offset, *parameters++, declared.bytes);
  }
  for (size_t i = 0; i < program->globals.size(); ++i) {
    const std::string& contents = module->contents(program->globals[i]);
    std::memcpy(memory.variable(i), contents.data(), contents.size());
  }
  std::map<Buffer*, std::pair<simulator::Storage*, uint64_t>> used;
  auto address_of = [&](Buffer& buffer) {
    auto& [storage, address] = used[&buffer];
    if (!storage) {
      storage = &memory.add_storage(buffer.data, buffer.bytes, !buffer.states.empty());
      std::ranges::copy(buffer.states, storage->states.get());
      address = memory.add({buffer.name, storage, 0, buffer.bytes});
    }
    return address;
  };
  // One launch may store an address for the next, so a call's buffers have the same ones in all.
  for (size_t i = program->globals.size(); i < kMostVariables; ++i) {
    memory.add({"nothing", &memory.add_storage(nullptr, 0, false), 0, 0});
  }
  for (Buffer& buffer : of_call) address_of(buffer);
  for (uint64_t& word :
       std::span(reinterpret_cast<uint64_t*>(memory.parameters()), program->parameter_bytes / 8)) {
    if (Buffer* buffer = buffer_at(word)) {
      word += address_of(*buffer) - reinterpret_cast<uint64_t>(buffer->data);
    }
  }
  cpu::SerialExecutor executor;
  simulator::run_grid(*program, config_of(*config), memory, executor, {.max_steps = 50'000'000});
  for (auto& [buffer, place] : used) {
    std::copy_n(place.first->states.get(), buffer->states.size(), buffer->states.begin());
  }
  for (size_t i = 0; i < program->globals.size(); ++i) {
    std::string& contents = module->contents(program->globals[i]);
    std::memcpy(contents.data(), memory.variable(i), contents.size());
  }
  return CUDA_SUCCESS;
}

CUresult encode(CUtensorMap* out, CUtensorMapDataType type, cuuint32_t rank, void* address,
                const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
                const cuuint32_t* steps, CUtensorMapInterleave, CUtensorMapSwizzle swizzle,
                CUtensorMapL2promotion, CUtensorMapFloatOOBfill fill) {
  simulator::TensorMap map{.address = reinterpret_cast<uint64_t>(address),
                           .last_axis = rank - 1,
                           .type = type,
                           .swizzle = swizzle,
                           .fills_nan = fill};
  std::copy_n(strides, rank - 1, map.byte_strides);
  std::copy_n(sizes, rank, map.sizes);
  std::copy_n(box, rank, map.box);
  std::copy_n(steps, rank, map.element_strides);
  std::memcpy(out, &map, sizeof map);
  return CUDA_SUCCESS;
}

// The capability, shared memory and multiprocessors of the GPU that the next calls see.
std::array<int, 3> described_gpu{90, 227 << 10, kFakeSmCount};

void install_driver() {
  install_recording_driver();
  static cuda::Driver driver = recording = cuda::driver();
  driver.cuLaunchKernelEx = launch;
  driver.cuTensorMapEncodeTiled = encode;
  driver.cuModuleLoadDataEx = [](CUmodule* handle, const void* image, auto... rest) {
    const std::string text = static_cast<const char*>(image);
    const auto ours = listings.find(text == jaxplug::kernels::upload.begin ? "upload" : text);
    if (ours == listings.end() && text.find(".entry") == text.npos) {
      return recording.cuModuleLoadDataEx(handle, image, rest...);
    }
    auto module = std::make_unique<Module>(ours == listings.end() ? text : ours->second);
    *handle = reinterpret_cast<CUmodule>(module.get());
    modules[*handle] = std::move(module);
    return CUDA_SUCCESS;
  };
  driver.cuModuleGetFunction = [](CUfunction* function, CUmodule handle, const char* name) {
    if (!modules.contains(handle)) return recording.cuModuleGetFunction(function, handle, name);
    auto* fake = new FakeKernel;
    for (const auto& declared : simulator::load_program(modules[handle]->ptx, name)->parameters) {
      fake->parameter_sizes.push_back(declared.bytes);
    }
    kernels[*function = reinterpret_cast<CUfunction>(fake)] = {modules[handle].get(), name};
    return CUDA_SUCCESS;
  };
  driver.cuModuleGetGlobal = [](CUdeviceptr* address, size_t* bytes, CUmodule handle,
                                const char* name) {
    // A program has only the variables that its kernel names.
    Module& module = *modules.at(handle);
    const std::string probe = concat(".entry probe() { .reg .u64 a; mov.u64 a, ", name, "; ret; }");
    std::string& contents =
        module.contents(simulator::load_program(module.ptx + probe, "probe")->globals.at(0));
    *address = reinterpret_cast<CUdeviceptr>(contents.data());
    *bytes = contents.size();
    return CUDA_SUCCESS;
  };
  driver.cuMemAlloc = [](CUdeviceptr* address, size_t bytes) {
    tables.push_back({"a table", new std::byte[bytes], bytes});
    *address = reinterpret_cast<CUdeviceptr>(tables.back().data);
    return CUDA_SUCCESS;
  };
  driver.cuMemcpyHtoDAsync = [](CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
    return recording.cuMemcpyDtoDAsync(to, reinterpret_cast<CUdeviceptr>(from), bytes, stream);
  };
  driver.cuMemsetD8Async = [](CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
    define(to, bytes);
    return recording.cuMemsetD8Async(to, value, bytes, stream);
  };
  driver.cuMemcpyDtoDAsync = [](CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    define(to, bytes);
    return recording.cuMemcpyDtoDAsync(to, from, bytes, stream);
  };
  driver.cuMemsetD2D8Async = fill_rows<&cuda::Driver::cuMemsetD2D8Async>;
  driver.cuMemsetD2D16Async = fill_rows<&cuda::Driver::cuMemsetD2D16Async>;
  driver.cuMemsetD2D32Async = fill_rows<&cuda::Driver::cuMemsetD2D32Async>;
  driver.cuMemcpy2DAsync = [](const CUDA_MEMCPY2D* copy, CUstream stream) {
    define_rows(copy->dstDevice, copy->dstPitch, copy->WidthInBytes, copy->Height);
    return recording.cuMemcpy2DAsync(copy, stream);
  };
  driver.cuDeviceGetAttribute = [](int* value, CUdevice_attribute which, CUdevice device) {
    if (which == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) {
      *value = described_gpu[1];
    } else if (which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) {
      *value = described_gpu[2];
    } else {
      return recording.cuDeviceGetAttribute(value, which, device);
    }
    return CUDA_SUCCESS;
  };
  cuda::use_driver(driver);
}

CUstream stream_of_described_gpu() {
  static std::map<std::array<int, 3>, CUstream> streams;
  if (streams.empty()) install_driver();
  CUstream& stream = streams[described_gpu];
  if (!stream) stream = make_context(described_gpu[0]);
  return stream;
}

// Gives the handler copies of XLA's buffers, aligned as they would be on a GPU.
class Copies {
 public:
  void** of(void** given, int64_t count, const char* kind, bool writable) {
    std::vector<void*>& list = lists_.emplace_back();
    for (int64_t i = 0; i < count; ++i) {
      XLA_FFI_Buffer& own = described_.emplace_back(*static_cast<XLA_FFI_Buffer*>(given[i]));
      list.push_back(&own);
      const size_t bytes = ffi::AnyBuffer(&own).size_bytes();
      if (bytes == 0) continue;
      const auto [copy, is_new] = memory_.try_emplace(own.data, bytes / sizeof(Line) + 1);
      auto* data = reinterpret_cast<std::byte*>(copy->second.data());
      if (!writable) std::memcpy(data, own.data, bytes);
      // What is updated in place has come as an operand already.
      of_call.push_front(
          {concat(kind, i), data, bytes, std::vector(writable ? bytes : 0, ByteState{!is_new})});
      if (writable) results_.emplace_back(static_cast<std::byte*>(own.data), &of_call.front());
      own.data = data;
    }
    return list.data();
  }

  // What was never written becomes NaN, for the comparison to find.
  ~Copies() {
    for (const auto& [out, buffer] : results_) {
      for (size_t i = 0; i < buffer->bytes; ++i) {
        out[i] = buffer->states[i] == ByteState::kDefined ? buffer->data[i] : std::byte{0xff};
      }
    }
    of_call.clear();
  }

 private:
  struct alignas(256) Line {
    std::byte bytes[256];
  };

  std::list<std::vector<void*>> lists_;
  std::list<XLA_FFI_Buffer> described_;
  std::map<void*, std::vector<Line>> memory_;
  std::vector<std::pair<std::byte*, const Buffer*>> results_;
};

XLA_FFI_Error* run(XLA_FFI_Handler* handler, XLA_FFI_CallFrame* frame) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  XLA_FFI_Api api = *frame->api;
  api.XLA_FFI_Stream_Get = [](XLA_FFI_Stream_Get_Args* args) -> XLA_FFI_Error* {
    args->stream = stream_of_described_gpu();
    return nullptr;
  };
  XLA_FFI_CallFrame own = *frame;
  own.api = &api;
  Copies copies;
  own.args.args = copies.of(own.args.args, own.args.size, "operand ", false);
  own.rets.rets = copies.of(own.rets.rets, own.rets.size, "result ", true);
  return handler(&own);
}

template <size_t kIndex>
XLA_FFI_Error* run_handler(XLA_FFI_CallFrame* frame) {
  return run(handlers()[kIndex].execute, frame);
}

}  // namespace

EXPORTED void add_listing(const char* name, const char* ptx) { listings[name] = ptx; }

EXPORTED void describe_gpu(int capability, int shared_memory, int sm_count) {
  described_gpu = {capability, shared_memory, sm_count};
}

EXPORTED XLA_FFI_Handler* simulated_handler(const char* target) {
  constexpr auto kHandlers = []<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return std::array{run_handler<kIndex>...};
  }(std::make_index_sequence<64>());
  const auto found = std::ranges::find_if(handlers(), [&](const Handler& handler) {
    return handler.target == target && handler.platform == kCuda;
  });
  return kHandlers.at(found - handlers().begin());
}

}  // namespace jaxplug::testing
