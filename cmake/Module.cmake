# A handler built on old FFI headers runs on newer jaxlibs, never the reverse, so pyproject.toml
# builds against the oldest one that we support.
if(NOT XLA_INCLUDE_DIR)
  find_python_package(jaxlib_root jaxlib)
  set(XLA_INCLUDE_DIR ${jaxlib_root}/include)
endif()

find_python_package(nanobind_root nanobind)
include(${nanobind_root}/cmake/nanobind-config.cmake)

file(GLOB_RECURSE ffi_sources CONFIGURE_DEPENDS ffi/*.cc)
if(NOT TARGET jaxplug_cuda)
  list(FILTER ffi_sources EXCLUDE REGEX "_cuda\\.cc$")
endif()
list(FILTER ffi_sources EXCLUDE REGEX "/module\\.cc$")

# The handlers do not see Python, so they need no rebuilding for another version of it.
add_library(jaxplug_handlers OBJECT ${ffi_sources})
target_include_directories(jaxplug_handlers SYSTEM PUBLIC ${XLA_INCLUDE_DIR})
target_link_libraries(jaxplug_handlers PUBLIC jaxplug_simulator $<TARGET_NAME_IF_EXISTS:jaxplug_cuda>
                      $<TARGET_NAME_IF_EXISTS:jaxplug_kernels>)
target_precompile_headers(jaxplug_handlers PRIVATE <xla/ffi/api/ffi.h>)

# The operations' handlers need the same templates, so joined in one file they take half as long.
set(operation_handlers ${ffi_sources})
list(FILTER operation_handlers INCLUDE REGEX
     "/handlers/(convolve|dct|fft|matmul|moe|quantize|ragged|recurrence|scaled|stft)[^/]*$")
set_target_properties(jaxplug_handlers PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
set_source_files_properties(${operation_handlers} PROPERTIES UNITY_GROUP operations)

nanobind_add_module(_native STABLE_ABI NB_DOMAIN jaxplug NB_SUPPRESS_WARNINGS ffi/module.cc)
target_link_libraries(_native PRIVATE jaxplug_handlers)
if(LINUX)
  string(REPLACE ";" " " built_for "${architectures}")
  target_compile_definitions(_native PRIVATE JAXPLUG_CUDA_ARCHS="${built_for}")
  target_link_options(_native PRIVATE -Wl,--exclude-libs,ALL)
endif()
install(TARGETS _native LIBRARY DESTINATION jaxplug)

# nanobind's files are made to compile as one, which takes half as long.
foreach(target nanobind-static nanobind-static-abi3)
  if(TARGET ${target})
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  endif()
endforeach()

# A user waits for pip's build. These hold no arithmetic loops, and -O2 compiles them sooner.
if(SKBUILD)
  foreach(target jaxplug_runtime jaxplug_cuda jaxplug_handlers nanobind-static nanobind-static-abi3)
    if(TARGET ${target})
      target_compile_options(${target} PRIVATE -O2)
    endif()
  endforeach()
endif()
