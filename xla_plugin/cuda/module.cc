#include "xla_plugin/cuda/module.h"

#include <array>

#include "xla_plugin/cuda/compatibility.h"
#include "xla_plugin/cuda/driver.h"

namespace jaxplug::cuda {

// Copying also aligns a cubin and ends PTX with a zero, neither of which XLA's attributes do.
Module::Module(std::string_view image, const Device& device)
    : device_(device), image_(is_ptx_forced() ? only_ptx(image) : std::string(image)) {
  SetUpScope set_up;
  std::array<char, 4096> log{};
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void* values[] = {log.data(), reinterpret_cast<void*>(log.size() - 1)};
  CUresult result = driver().cuModuleLoadDataEx(&handle_, image_.c_str(), 2, options, values);
  if (result != CUDA_SUCCESS && driver_needed_by(image) > driver_version()) {
    fail(ErrorKind::kFailedPrecondition, "its code needs a driver for CUDA ",
         version_name(driver_needed_by(image)), ", and this one is for CUDA ",
         version_name(driver_version()),
         "; update the driver, or build the code with an older CUDA, such as jaxplug[cuda12]'s");
  }
  check(result, "load the binary on this sm_", device.real_capability, " GPU", log[0] ? "\n" : "",
        log.data());
}

const Function& Module::function(std::string_view name) {
  return functions_.get(name, [&] {
    SetUpScope set_up;
    return std::make_unique<Function>(handle_, name, device_);
  });
}

const Symbol& Module::symbol(std::string_view name) {
  return symbols_.get(name, [&] {
    SetUpScope set_up;
    auto symbol = std::make_unique<Symbol>();
    check(driver().cuModuleGetGlobal(&symbol->address, &symbol->bytes, handle_,
                                     std::string(name).c_str()),
          "find the symbol ", name);
    return symbol;
  });
}

}  // namespace jaxplug::cuda
