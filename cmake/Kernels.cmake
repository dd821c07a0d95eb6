# Each .cu file becomes PTX, then a fatbin, which is embedded as jaxplug::kernels::<its name>.
find_python_package(cuda12_root nvidia.cuda_nvcc)

# The architectures that get machine code. Any other GPU's driver compiles the PTX.
set(released_architectures 80 90 100 120)
set(requested "${JAXPLUG_CUDA_ARCHS}")
if(NOT requested)
  set(requested "$ENV{JAXPLUG_CUDA_ARCHS}")
endif()
if(requested STREQUAL "all")
  set(architectures ${released_architectures})
elseif(requested)
  string(REGEX REPLACE "[, ]+" ";" architectures "${requested}")
  foreach(architecture IN LISTS architectures)
    if(NOT architecture MATCHES "^(8[0679]|90|10[013]|12[01])$")
      message(FATAL_ERROR "JAXPLUG_CUDA_ARCHS is '${requested}'. Set it to 'all', or to a list "
                          "such as '80,90' from 80, 86, 87, 89, 90, 100, 101, 103, 120 and 121.")
    endif()
  endforeach()
else()
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE present ERROR_QUIET)
  set(architectures "")
  foreach(architecture IN LISTS released_architectures)
    math(EXPR major "${architecture} / 10")
    if("\n${present}" MATCHES "\n${major}\\.")
      list(APPEND architectures ${architecture})
    endif()
  endforeach()
  if(NOT architectures)
    set(architectures 90)
  endif()
endif()
list(REMOVE_DUPLICATES architectures)
message(STATUS "Machine code for compute capabilities: ${architectures}")

set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

# A command that named the interpreter would change with it, and every kernel be assembled again.
set(python ${PROJECT_BINARY_DIR}/python)
file(CREATE_LINK ${Python_EXECUTABLE} ${python} SYMBOLIC)

function(add_kernel name source)
  set(ptx ${generated}/${name}.ptx)
  if(name MATCHES "_sm90a$")
    set(virtual_architecture compute_90a)
    set(images --arch=90a)
  elseif(name STREQUAL "upload")
    # Users' launches need this one, on a T4 too.
    set(virtual_architecture compute_75)
    list(TRANSFORM architectures PREPEND --arch= OUTPUT_VARIABLE images)
    list(APPEND images --arch=75 --embed-ptx=75)
  else()
    # These use nothing newer than sm_80, so one run of the slow front end serves every GPU.
    set(virtual_architecture compute_80)
    list(TRANSFORM architectures PREPEND --arch= OUTPUT_VARIABLE images)
    list(APPEND images --embed-ptx=80)
  endif()
  add_custom_command(
    OUTPUT ${ptx}
    COMMAND ${JAXPLUG_NVCC_LAUNCHER} ${cuda_root}/bin/nvcc -ptx -std=c++20
            -arch=${virtual_architecture} --expt-relaxed-constexpr -ccbin ${CMAKE_CXX_COMPILER}
            -allow-unsupported-compiler -I${PROJECT_SOURCE_DIR}
            -I${PROJECT_SOURCE_DIR}/python/jaxplug/include -MD -MF ${ptx}.d -o ${ptx} ${source}
    DEPENDS ${source}
    DEPFILE ${ptx}.d
    COMMENT "Compiling ${name}.cu"
    VERBATIM)
  add_custom_command(
    OUTPUT ${generated}/${name}.fatbin
    COMMAND ${JAXPLUG_NVCC_LAUNCHER} ${python} ${PROJECT_SOURCE_DIR}/cmake/assemble.py
            --ptxas=${cuda12_root}/bin/ptxas --fatbinary=${cuda_root}/bin/fatbinary ${images}
            -o ${generated}/${name}.fatbin ${ptx}
    DEPENDS ${ptx} cmake/assemble.py
    COMMENT "Assembling ${name}.ptx"
    VERBATIM)
endfunction()

# The object library <group> embeds these files' fatbins, and the variable <group> lists their names.
function(embed_kernels group)
  set(names "")
  set(definitions "")
  foreach(source IN LISTS ARGN)
    cmake_path(GET source STEM name)
    add_kernel(${name} ${source})
    list(APPEND names ${name})
    string(APPEND definitions "JAXPLUG_EMBED(${name}, \"${generated}/${name}.fatbin\")\n")
    set_property(SOURCE ${generated}/${group}.cc APPEND
                 PROPERTY OBJECT_DEPENDS ${generated}/${name}.fatbin)
  endforeach()
  configure_file(cmake/embedded_kernels.cc.in ${generated}/${group}.cc @ONLY)
  add_library(${group} OBJECT ${generated}/${group}.cc)
  target_include_directories(${group} SYSTEM PRIVATE ${generated} ${cuda_root}/include)
  # ccache does not see what .incbin reads, and would embed the old kernels.
  set_target_properties(${group} PROPERTIES CXX_COMPILER_LAUNCHER "")
  set(${group} ${names} PARENT_SCOPE)
endfunction()

file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS xla_plugin/cuda/*.cu)
embed_kernels(runtime_kernels ${kernel_sources})
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS xla_plugin/ops/*.cu)
embed_kernels(operation_kernels ${kernel_sources})

set(declarations "")
foreach(name IN LISTS runtime_kernels operation_kernels)
  string(APPEND declarations "extern const cuda::EmbeddedBinary ${name};\n")
endforeach()
configure_file(cmake/embedded_kernels.h.in ${generated}/embedded_kernels.h @ONLY)
