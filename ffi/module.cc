// The Python module jaxplug._native: the target table as plain tuples, and a few small calls.
#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cstdlib>
#include <memory>

#include "ffi/newer_targets.h"
#include "ffi/targets.h"
#include "xla_plugin/core/error.h"
#include "xla_plugin/core/host_function.h"
#include "xla_plugin/cpu/simd_level.h"
#include "xla_plugin/simulator/launch.h"

#ifdef JAXPLUG_CUDA
#include "xla_plugin/cuda/replay/replay.h"
#endif

namespace nb = nanobind;

namespace jaxplug {
namespace {

// {platform: {stage: capsule}}, the inner form being what jax.ffi.register_ffi_target takes.
nb::dict handlers_of(const Target& target) {
  nb::dict platforms;
  for (const Handler& handler : handlers()) {
    if (handler.target != target.name) continue;
    nb::dict stages;
    stages["execute"] = nb::capsule(reinterpret_cast<void*>(handler.execute));
    if (handler.initialize != nullptr) {
      stages["initialize"] = nb::capsule(reinterpret_cast<void*>(handler.initialize));
    }
    platforms[nb::cast(handler.platform)] = stages;
  }
  return platforms;
}

nb::list target_rows() {
  nb::list rows;
  for (const Target& target : targets()) {
    rows.append(nb::make_tuple(target.name, target.since, target.purpose, handlers_of(target)));
  }
  return rows;
}

nb::dict newer_target_handlers() {
  nb::dict capsules;
  for (const Stub& stub : newer_targets()) {
    capsules[stub.name.c_str()] = nb::capsule(reinterpret_cast<void*>(stub.refuse));
  }
  return capsules;
}

nb::list plan_version_rows() {
  nb::list rows;
  for (const PlanVersion& plan : plan_versions()) {
    rows.append(nb::make_tuple(plan.version, plan.since, plan.emitted_since));
  }
  return rows;
}

std::string demangle(const std::string& symbol) {
  std::unique_ptr<char, void (*)(void*)> text(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
  return text ? text.get() : symbol;
}

// The addresses are of libraries that stay loaded. `library` is 0 for a re-entrant function.
void register_function(
    int64_t key, nb::bytes plan, uintptr_t entry, uintptr_t function, uintptr_t library,
    std::pair<uintptr_t, uintptr_t> runtime, bool returns_cuda_error,
    std::vector<std::pair<size_t, size_t>> streams,
    const std::vector<std::tuple<size_t, size_t, size_t, std::string, std::string>>& loads) {
  require(entry != 0, "the library has no entry for the function");
  std::vector<ScalarLoad> scalars;
  for (const auto& load : loads) scalars.push_back(std::make_from_tuple<ScalarLoad>(load));
  register_host_function(key, {.plan = parse_plan({plan.c_str(), plan.size()}),
                               .entry = reinterpret_cast<HostFunction::Entry>(entry),
                               .function = reinterpret_cast<void*>(function),
                               .mutex = library ? &mutex_of_library(library) : nullptr,
                               .runtime = {reinterpret_cast<int (*)()>(runtime.first),
                                           reinterpret_cast<const char* (*)(int)>(runtime.second)},
                               .returns_cuda_error = returns_cuda_error,
                               .streams = std::move(streams),
                               .loads = std::move(scalars)});
}

#ifdef JAXPLUG_CUDA
// Enqueues a recording on the current context's default stream. Buffers are addresses and sizes.
void replay(nb::bytes recording, const std::vector<nb::bytes>& binaries,
            const std::vector<std::pair<uintptr_t, int64_t>>& buffers) {
  auto view = [](const nb::bytes& data) { return std::string_view(data.c_str(), data.size()); };
  std::vector<DeviceBuffer> results;
  for (const auto& [address, bytes] : buffers) {
    results.push_back({reinterpret_cast<std::byte*>(address), {&bytes, 1}, 1, true});
  }
  cuda::replay(
      cuda::Stream(nullptr), view(recording),
      [&](size_t index) { return view(binaries.at(index)); }, results);
}
#endif

}  // namespace
}  // namespace jaxplug

NB_MODULE(_native, module) {
  module.def("targets", &jaxplug::target_rows);
  module.def("newer_targets", &jaxplug::newer_target_handlers);
  module.def("plan_versions", &jaxplug::plan_version_rows);
  using nb::literals::operator""_a;
  module.def("register_host_function", &jaxplug::register_function, "key"_a, "plan"_a, "entry"_a,
             "function"_a, "library"_a, "runtime"_a, "returns_cuda_error"_a, "streams"_a,
             "loads"_a);
  module.def("demangle", &jaxplug::demangle);
  module.def("load_for_simulator", [](std::string_view ptx, std::string_view entry) {
    jaxplug::simulator::load_program(ptx, entry);
  });
#ifdef JAXPLUG_CUDA
  module.def("replay", &jaxplug::replay);
  module.attr("architectures") = JAXPLUG_CUDA_ARCHS;
#endif
  module.def("simd_level", [] { return std::string_view(jaxplug::cpu::simd_level_name()); });
}
