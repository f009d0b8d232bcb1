cmake_minimum_required(VERSION 3.18)
project(spec_native LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

nanobind_add_module(_native NOMINSIZE
  kernels/attention.cpp
  kernels/bindings.cpp
  kernels/dispatch.cpp
  kernels/kv_cache.cpp
  kernels/linear.cpp
  kernels/matrix.cpp
  kernels/memory.cpp
  kernels/thread_pool.cpp
  kernels/top_k.cpp
  kernels/isa/portable.cpp)
target_include_directories(_native PRIVATE kernels)
target_link_libraries(_native PRIVATE Threads::Threads)

if(NOT MSVC)
  # A compiler that fused multiply-adds as it saw fit could round one row count unlike another.
  target_compile_options(_native PRIVATE -ffp-contract=off -fno-strict-aliasing -Wall -Wextra)
endif()

# Only these two files may use more than the baseline instruction set; dispatch.cpp guards them.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64" AND NOT CMAKE_OSX_ARCHITECTURES MATCHES "arm64")
  target_sources(_native PRIVATE kernels/isa/avx2.cpp kernels/isa/avx512.cpp)
  target_compile_definitions(_native PRIVATE SPEC_X86)
  if(MSVC)
    set(avx2_flags /arch:AVX2)
    set(avx512_flags /arch:AVX512)
  else()
    set(avx2_flags -mavx2 -mfma -mf16c)
    set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
  endif()
  set_source_files_properties(kernels/isa/avx2.cpp PROPERTIES COMPILE_OPTIONS "${avx2_flags}")
  set_source_files_properties(kernels/isa/avx512.cpp PROPERTIES COMPILE_OPTIONS "${avx512_flags}")
endif()

install(TARGETS _native LIBRARY DESTINATION spec/kernels)
