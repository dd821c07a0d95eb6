find_python_package(cuda_root nvidia.cu13)
include(cmake/Kernels.cmake)

# jaxplug_runtime: the driver, the caches of what is on the device, and the launcher.
file(GLOB_RECURSE runtime_sources CONFIGURE_DEPENDS xla_plugin/cuda/*.cc)
add_library(jaxplug_runtime STATIC ${runtime_sources} $<TARGET_OBJECTS:runtime_kernels>)
target_include_directories(jaxplug_runtime PUBLIC ${generated})
target_include_directories(jaxplug_runtime SYSTEM PUBLIC ${cuda_root}/include)
target_link_libraries(jaxplug_runtime PUBLIC jaxplug_core ${CMAKE_DL_LIBS})
target_precompile_headers(jaxplug_runtime REUSE_FROM jaxplug_core)

# jaxplug_cuda: the operations' host code. Their kernels are apart, so that tests can do without.
file(GLOB operation_sources CONFIGURE_DEPENDS xla_plugin/ops/*/cuda/*.cc)
add_library(jaxplug_cuda STATIC ${operation_sources})
target_link_libraries(jaxplug_cuda PUBLIC jaxplug_runtime)
target_compile_definitions(jaxplug_cuda INTERFACE JAXPLUG_CUDA)
target_precompile_headers(jaxplug_cuda REUSE_FROM jaxplug_core)

add_library(jaxplug_kernels STATIC $<TARGET_OBJECTS:operation_kernels>)
target_link_libraries(jaxplug_kernels PUBLIC jaxplug_runtime)
