cmake_minimum_required(VERSION 3.18...4.1)
project(hotloop LANGUAGES NONE)

# Without the tools for the C++ core, the package installs without it, and its metrics run on NumPy. That is decided
# before anything of ours is compiled, so an error in the sources always fails the build.
macro(leave_out_the_core reason)
  if("$ENV{HOTLOOP_REQUIRE_CORE}")
    message(FATAL_ERROR "${reason}, and HOTLOOP_REQUIRE_CORE is set.")
  endif()
  message(WARNING "${reason}, so hotloop is installed without its C++ core.")
  return()
endmacro()

if("$ENV{CXX}" STREQUAL "")  # a compiler that was asked for must work
  include(CheckLanguage)
  check_language(CXX)
  if(NOT CMAKE_CXX_COMPILER)
    leave_out_the_core("No C++ compiler was found")
  endif()
endif()
enable_language(CXX)
if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang" OR WIN32)
  leave_out_the_core("The compiler is not GCC or Clang on Linux or macOS")
endif()
find_package(Python 3.10 COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
if(NOT Python_FOUND)
  leave_out_the_core("Python's headers were not found")
endif()

option(HOTLOOP_SANITIZE "Build with ASan and UBSan" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

# The kernels are compiled once for each instruction set, and the rest once.
file(GLOB kernel_sources CONFIGURE_DEPENDS csrc/*/table.cpp csrc/optim/rules.cpp)
file(GLOB sources CONFIGURE_DEPENDS csrc/*/*.cpp)
list(REMOVE_ITEM sources ${kernel_sources})
# nanobind takes the stable ABI only where wheel.py-api asks for it, as cibuildwheel's settings do.
nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_include_directories(_core PRIVATE csrc)
target_link_libraries(_core PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

set(common_flags -Wall -Wextra)
if(HOTLOOP_SANITIZE)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  list(APPEND common_flags ${sanitizers} -O1 -g1 -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS)
  target_link_options(_core PRIVATE ${sanitizers})
endif()
# No fused multiply-add outside the kernels: it would break the exact cancellations of Sum and Moments.
target_compile_options(_core PRIVATE ${common_flags} -ffp-contract=off)

set(kernel_flags -ffp-contract=fast)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  list(APPEND kernel_flags -fschedule-insns -fsched-pressure)  # interleaves independent chains: 10% on perplexity
endif()

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # A product's tile fills the registers, and early scheduling would spill it.
  set_source_files_properties(csrc/training/table.cpp PROPERTIES COMPILE_OPTIONS -fno-schedule-insns)
endif()

function(add_kernels isa vector_bytes)
  add_library(kernels_${isa} OBJECT ${kernel_sources})
  target_include_directories(kernels_${isa} PRIVATE csrc)
  target_compile_definitions(kernels_${isa} PRIVATE HOTLOOP_ISA=${isa} HOTLOOP_VECTOR_BYTES=${vector_bytes})
  target_compile_options(kernels_${isa} PRIVATE ${common_flags} ${kernel_flags} ${ARGN})
  target_link_libraries(_core PRIVATE kernels_${isa})
endfunction()

include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" HOTLOOP_ON_X86)
check_cxx_symbol_exists(__aarch64__ "" HOTLOOP_ON_ARM)
if(HOTLOOP_ON_ARM)
  add_kernels(neon 16)
else()
  add_kernels(baseline 16)
endif()
if(HOTLOOP_ON_X86)
  add_kernels(avx2 32 -mavx2 -mfma -mf16c)
  add_kernels(avx512 64 -mavx2 -mfma -mf16c -mavx512f -mavx512bw -mavx512dq -mavx512vl)
endif()

install(TARGETS _core LIBRARY DESTINATION hotloop)
