#include "xla_plugin/cuda/driver.h"

#include <dlfcn.h>

#include <atomic>

#include "xla_plugin/cuda/compatibility.h"

namespace jaxplug::cuda {
namespace {

std::atomic<const Driver*> replacement_driver = nullptr;

template <class Pointer>
void resolve(void* library, const char* symbol, Pointer& pointer) {
  pointer = reinterpret_cast<Pointer>(dlsym(library, symbol));
  if (pointer == nullptr) {
    fail(ErrorKind::kFailedPrecondition, "the NVIDIA driver has no ", symbol,
         "; install a newer one");
  }
}

Driver open_system_driver() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    fail(ErrorKind::kFailedPrecondition, "could not open the NVIDIA driver: ", dlerror());
  }
  Driver table;
  int version = 0;
  resolve(library, "cuDriverGetVersion", table.cuDriverGetVersion);
  table.cuDriverGetVersion(&version);
  require_supported_driver(version);
#define JAXPLUG_QUOTE(symbol) #symbol
#define JAXPLUG_RESOLVE(name) resolve(library, JAXPLUG_QUOTE(name), table.name);
  JAXPLUG_DRIVER_FUNCTIONS(JAXPLUG_RESOLVE)
#undef JAXPLUG_RESOLVE
#undef JAXPLUG_QUOTE
  return table;
}

const char* advice_for(CUresult result) {
  switch (result) {
    case CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES:
      return "; use a smaller block, or limit registers with __launch_bounds__";
    case CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE:
      return "; use grid=jaxplug.Resident()";
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
      return "; build the kernel for this GPU's architecture, or include PTX";
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
      return "; update the NVIDIA driver, or build a cubin for this GPU's architecture";
    default:
      return "";
  }
}

}  // namespace

const Driver& driver() {
  if (const Driver* replacement = replacement_driver.load(std::memory_order_acquire)) {
    return *replacement;
  }
  static const Driver system_driver = open_system_driver();
  return system_driver;
}

void use_driver(const Driver& replacement) {
  replacement_driver.store(&replacement, std::memory_order_release);
}

void fail_driver_call(CUresult result, const std::string& action) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  driver().cuGetErrorName(result, &name);
  driver().cuGetErrorString(result, &meaning);
  ErrorKind kind =
      result == CUDA_ERROR_OUT_OF_MEMORY ? ErrorKind::kResourceExhausted : ErrorKind::kInternal;
  fail(kind, "could not ", action, ": ", name ? name : concat("CUDA error ", result), " (",
       meaning ? meaning : "unknown error", ")", advice_for(result));
}

SetUpScope::SetUpScope() {
  check(driver().cuThreadExchangeStreamCaptureMode(&mode_), "relax the stream capture mode");
}

SetUpScope::~SetUpScope() { driver().cuThreadExchangeStreamCaptureMode(&mode_); }

}  // namespace jaxplug::cuda
