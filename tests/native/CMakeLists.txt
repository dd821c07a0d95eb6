add_custom_target(native_tests)

if(TARGET jaxplug_cuda)
  # In place of each operation's fatbin, which is slow to build, the recording driver gets its name.
  set(fake_binaries "#include \"embedded_kernels.h\"\n")
  foreach(name IN LISTS operation_kernels)
    string(APPEND fake_binaries "static constexpr std::string_view ${name} = \"${name}\";\n"
           "const jaxplug::cuda::EmbeddedBinary jaxplug::kernels::${name}"
           "{::${name}.data(), ::${name}.begin(), ::${name}.end()};\n")
  endforeach()
  file(CONFIGURE OUTPUT fake_binaries.cc CONTENT "${fake_binaries}")
  add_library(jaxplug_fake_binaries STATIC ${CMAKE_CURRENT_BINARY_DIR}/fake_binaries.cc)
  target_link_libraries(jaxplug_fake_binaries PRIVATE jaxplug_runtime)

  add_library(jaxplug_recording_driver STATIC recording_driver.cc)
  target_link_libraries(jaxplug_recording_driver PUBLIC jaxplug_cuda jaxplug_fake_binaries)
endif()

if(TARGET jaxplug_cuda AND JAXPLUG_BUILD_MODULE)
  # This lets the Python tests ask the operations' planners about GPUs that are not there.
  add_library(planners MODULE planners.cc)
  target_include_directories(planners SYSTEM PRIVATE ${XLA_INCLUDE_DIR})
  target_link_libraries(planners PRIVATE jaxplug_recording_driver)
  add_dependencies(native_tests planners)

  # And this lets them run our CUDA handlers, with the kernels in the simulator.
  add_library(simulated_gpu MODULE simulated_gpu.cc forced_tiling.cc $<TARGET_OBJECTS:jaxplug_handlers>)
  target_include_directories(simulated_gpu SYSTEM PRIVATE ${XLA_INCLUDE_DIR})
  target_link_libraries(simulated_gpu PRIVATE jaxplug_recording_driver jaxplug_simulator)
  target_link_options(simulated_gpu PRIVATE -Wl,--wrap=dlopen)
  add_dependencies(native_tests simulated_gpu)
endif()

find_package(doctest 2.4.9 QUIET)
if(NOT doctest_FOUND)
  message(WARNING "The engine's tests need doctest: Debian's doctest-dev, or conda-forge's doctest.")
  return()
endif()
file(CONFIGURE OUTPUT main.cc
     CONTENT "#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN\n#include <doctest/doctest.h>\n")
add_library(jaxplug_test_main STATIC ${CMAKE_CURRENT_BINARY_DIR}/main.cc)
target_link_libraries(jaxplug_test_main PUBLIC doctest::doctest)
target_compile_definitions(jaxplug_test_main PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
target_compile_options(jaxplug_test_main PRIVATE -O0)

# One program for each *_test.cc. Those named cuda_* use the recording driver, those named gpu_*
# need a real one, simulator_* test the simulator, and the rest test the CPU engine.
file(GLOB test_sources CONFIGURE_DEPENDS *_test.cc)
foreach(source IN LISTS test_sources)
  cmake_path(GET source STEM name)
  if(name MATCHES "^simulator_")
    set(engine jaxplug_simulator)
  elseif(NOT name MATCHES "^(cuda|gpu)_")
    set(engine jaxplug_cpu)
  elseif(TARGET jaxplug_cuda)
    set(engine jaxplug_recording_driver)
  else()
    continue()
  endif()
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE jaxplug_test_main ${engine})
  add_dependencies(native_tests ${name})
endforeach()
