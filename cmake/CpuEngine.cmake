# jaxplug_core: what the CPU and CUDA engines share.
file(GLOB core_sources CONFIGURE_DEPENDS xla_plugin/core/*.cc xla_plugin/core/plan/*.cc xla_plugin/ops/*/*.cc)
add_library(jaxplug_core STATIC ${core_sources})
target_link_libraries(jaxplug_core PUBLIC Threads::Threads)

# Most of the engine's files take longer to read these than to compile. Other targets reuse them.
target_precompile_headers(jaxplug_core PRIVATE <algorithm> <array> <atomic> <complex> <functional>
                          <map> <memory> <mutex> <shared_mutex> <span> <sstream> <vector>)

# jaxplug_cpu: each *_simd.cc file is compiled once per SIMD level, and chosen at run time.
file(GLOB cpu_sources CONFIGURE_DEPENDS xla_plugin/cpu/*.cc xla_plugin/ops/*/cpu/*.cc)
file(GLOB simd_sources CONFIGURE_DEPENDS xla_plugin/ops/*/cpu/*_simd.cc)
list(FILTER cpu_sources EXCLUDE REGEX "_simd\\.cc$")
add_library(jaxplug_cpu STATIC ${cpu_sources})
target_link_libraries(jaxplug_cpu PUBLIC jaxplug_core)
target_precompile_headers(jaxplug_cpu REUSE_FROM jaxplug_core)

function(add_simd_level level)
  add_library(jaxplug_${level} OBJECT ${simd_sources})
  target_compile_definitions(jaxplug_${level} PRIVATE JAXPLUG_SIMD=${level})
  target_compile_options(jaxplug_${level} PRIVATE -ffp-contract=fast ${ARGN})
  if(JAXPLUG_SANITIZE)
    # These checks keep the unrolled butterflies out of registers, and compiling them then takes
    # many minutes. Bounds on the heap are still checked.
    target_compile_options(jaxplug_${level} PRIVATE -fno-sanitize-address-use-after-scope
                           -fno-sanitize=null,alignment,object-size,pointer-overflow)
  endif()
  target_sources(jaxplug_cpu PRIVATE $<TARGET_OBJECTS:jaxplug_${level}>)
endfunction()

add_simd_level(baseline)
if(NOT JAXPLUG_AVX2)
  target_compile_definitions(jaxplug_core PUBLIC JAXPLUG_WITHOUT_AVX2)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2_flags -mavx2 -mfma -mf16c)
  add_simd_level(avx2 ${avx2_flags})
  if(JAXPLUG_AVX512)
    add_simd_level(avx512 ${avx2_flags} -mavx512f -mavx512dq -mavx512vl -mavx512bw)
  else()
    target_compile_definitions(jaxplug_core PUBLIC JAXPLUG_WITHOUT_AVX512)
  endif()
endif()

# jaxplug_simulator: the PTX interpreter. Its arithmetic must round just as it is written.
file(GLOB_RECURSE simulator_sources CONFIGURE_DEPENDS xla_plugin/simulator/*.cc)
add_library(jaxplug_simulator STATIC ${simulator_sources})
target_link_libraries(jaxplug_simulator PUBLIC jaxplug_cpu)
target_compile_options(jaxplug_simulator PRIVATE -ffp-contract=off)
if(NOT JAXPLUG_SANITIZE)
  target_compile_options(jaxplug_simulator PRIVATE -O2) # It compiles sooner than -O3.
endif()
target_precompile_headers(jaxplug_simulator REUSE_FROM jaxplug_core)
