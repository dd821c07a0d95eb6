#include "xla_plugin/cuda/context.h"

#include "xla_plugin/cuda/driver.h"

namespace jaxplug::cuda {

Context& Context::of(CUcontext handle) {
  // Never destroyed, so that work in flight at exit still finds it.
  static auto& contexts = *new OnceMap<unsigned long long, Context>;
  // A destroyed context's address can be reused; its id cannot.
  unsigned long long id;
  check(driver().cuCtxGetId(handle, &id), "identify the CUDA context");
  return contexts.get(id, [] { return std::make_unique<Context>(); });
}

const Function& Context::function(const EmbeddedBinary& binary, std::string_view name) {
  auto image = [&] {
    // Only the upload kernel, which users' launches need too, is built for older GPUs.
    if (device_.capability < 80 && std::string_view(binary.name) != "upload") {
      fail(ErrorKind::kFailedPrecondition, "its kernels need sm_80 or later, and this GPU is sm_",
           device_.capability, "; export it with arch=\"sm_", device_.capability,
           "\", which gives plain JAX");
    }
    return std::string_view(binary.begin, binary.end);
  };
  return module(binary.name, image).function(name);
}

}  // namespace jaxplug::cuda
