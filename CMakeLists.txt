cmake_minimum_required(VERSION 3.21)
project(gaussmix LANGUAGES CXX)

option(GAUSSMIX_STRICT "Turn compiler warnings into errors" OFF)
option(GAUSSMIX_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
option(GAUSSMIX_SELF_CHECK "Build a stand-alone check of the kernels instead of the Python module" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
if(GAUSSMIX_SANITIZE)
  # -O1 takes six times as long to compile.
  add_compile_options(-Og -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()
set(warnings -Wall -Wextra -Wshadow $<$<BOOL:${GAUSSMIX_STRICT}>:-Werror>)

find_package(Threads REQUIRED)
add_library(core STATIC native/dispatch.cpp native/kmeans.cpp native/low_rank.cpp native/passes.cpp native/pool.cpp
            native/ranges.cpp native/shortlist.cpp native/em/acceleration.cpp native/em/designs.cpp
            native/em/expectation.cpp
            native/em/families.cpp native/em/loop.cpp native/em/matrices.cpp native/em/maximisation.cpp)
target_compile_options(core PRIVATE ${warnings})
target_link_libraries(core PUBLIC Threads::Threads)

# One source, compiled once for each instruction set.
function(add_kernels name)
  add_library(${name} OBJECT native/kernels/target.cpp)
  target_compile_definitions(${name} PRIVATE GAUSSMIX_TARGET=${name})
  target_compile_options(${name} PRIVATE ${warnings} -ffp-contract=fast -fno-math-errno -fno-exceptions ${ARGN})
  target_sources(core PRIVATE $<TARGET_OBJECTS:${name}>)
endfunction()

include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" GAUSSMIX_X86)
add_kernels(baseline)
if(GAUSSMIX_X86)
  # GCC's generic tuning splits chains of FMAs into multiplies and adds.
  # Zig would take -mtune as leave to use all of that processor's instructions.
  set(tuning "$<$<CXX_COMPILER_ID:GNU>:-mtune=skylake;--param=avoid-fma-max-bits=0>")
  add_kernels(avx2 -mavx2 -mfma ${tuning})
  add_kernels(avx512 -mavx512f -mavx512dq -mavx512vl -mfma ${tuning})
endif()

if(GAUSSMIX_SELF_CHECK)
  add_executable(self_check tests/backends/self_check.cpp)
  target_include_directories(self_check PRIVATE native)
  target_compile_options(self_check PRIVATE ${warnings})
  target_link_libraries(self_check PRIVATE core)
else()
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(nanobind CONFIG REQUIRED)
  nanobind_add_module(_native NB_SUPPRESS_WARNINGS native/bindings.cpp native/em/bindings.cpp native/trees.cpp)
  target_compile_options(_native PRIVATE ${warnings})
  target_link_libraries(_native PRIVATE core)
  target_sources(_native PRIVATE native/tuned.cpp)
  install(TARGETS _native LIBRARY DESTINATION gaussmix)
endif()
