cmake_minimum_required(VERSION 3.26)
project(spec_native LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

option(SPEC_CHECK "Build the stand-alone check of the kernels, and not the Python module" OFF)

find_package(Threads REQUIRED)
add_library(kernels OBJECT
  kernels/attention.cpp
  kernels/attention_jobs.cpp
  kernels/bandwidth.cpp
  kernels/batch.cpp
  kernels/cache_entry.cpp
  kernels/convolution.cpp
  kernels/delta_net.cpp
  kernels/dispatch.cpp
  kernels/draft_head.cpp
  kernels/elementwise.cpp
  kernels/experts.cpp
  kernels/hot_experts.cpp
  kernels/kv_cache.cpp
  kernels/latent_attention.cpp
  kernels/linear.cpp
  kernels/matrix.cpp
  kernels/memory.cpp
  kernels/product.cpp
  kernels/recurrent_state.cpp
  kernels/routing.cpp
  kernels/thread_pool.cpp
  kernels/top_k.cpp
  kernels/weight_types.cpp
  kernels/isa/portable.cpp)
set_target_properties(kernels PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_include_directories(kernels PUBLIC kernels)
target_link_libraries(kernels PUBLIC Threads::Threads)

# A compiler that fused multiply-adds as it saw fit could round one row count unlike another.
if(NOT MSVC)
  target_compile_options(kernels PRIVATE -ffp-contract=off -fno-strict-aliasing -Wall -Wextra)
elseif(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  target_compile_options(kernels PRIVATE /clang:-ffp-contract=off /clang:-fno-strict-aliasing)
endif()

# Only these files may use more than the baseline instruction set; dispatch.cpp guards them.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64" AND NOT CMAKE_OSX_ARCHITECTURES MATCHES "arm64")
  target_sources(kernels PRIVATE kernels/isa/avx2.cpp kernels/isa/avx512.cpp)
  target_compile_definitions(kernels PRIVATE SPEC_X86)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "MSVC")
    set(avx2_flags /arch:AVX2)
    set(avx512_flags /arch:AVX512)
  else()
    set(avx2_flags -mavx2 -mfma -mf16c)
    set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
    include(CheckCXXCompilerFlag)
    check_cxx_compiler_flag(-mamx-bf16 COMPILES_AMX)
    if(COMPILES_AMX AND CMAKE_SYSTEM_NAME STREQUAL Linux)
      list(APPEND avx512_flags -mamx-tile -mamx-bf16)
      target_compile_definitions(kernels PRIVATE SPEC_AMX)
    endif()
  endif()
  set_source_files_properties(kernels/isa/avx2.cpp PROPERTIES COMPILE_OPTIONS "${avx2_flags}")
  set_source_files_properties(kernels/isa/avx512.cpp PROPERTIES COMPILE_OPTIONS "${avx512_flags}")
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64" AND NOT CMAKE_OSX_ARCHITECTURES MATCHES "x86" AND NOT MSVC)
  target_sources(kernels PRIVATE kernels/isa/neon.cpp)
  target_compile_definitions(kernels PRIVATE SPEC_NEON)
  set_source_files_properties(kernels/isa/neon.cpp PROPERTIES COMPILE_OPTIONS -march=armv8.2-a+dotprod)
endif()

if(SPEC_CHECK)
  add_executable(check tests/kernels/check.cpp)
  target_link_libraries(check PRIVATE kernels)
else()
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
  find_package(nanobind CONFIG REQUIRED)
  # nanobind has the stable ABI from Python 3.12 on.
  nanobind_add_module(_native NOMINSIZE STABLE_ABI
    kernels/bindings.cpp
    kernels/host/bindings.cpp
    kernels/host/calibration.cpp
    kernels/host/draft_tree.cpp
    kernels/host/drawing.cpp
    kernels/host/market.cpp
    kernels/host/ngram_evidence.cpp
    kernels/host/suffix_index.cpp)
  target_link_libraries(_native PRIVATE kernels)
  install(TARGETS _native LIBRARY DESTINATION spec/kernels)
endif()
