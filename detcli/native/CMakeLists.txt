cmake_minimum_required(VERSION 3.18...3.30)
project(detcli LANGUAGES CXX)

option(DETCLI_TESTS "Build the kernels' own tests in place of the Python module" OFF)

if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang" OR MSVC)
  message(FATAL_ERROR "The native engine is written with GCC's and Clang's vector types. On Windows, use MinGW-w64.")
endif()
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(Threads REQUIRED)

if(MINGW)
  add_link_options(-static)  # so that the module needs none of the compiler's DLLs
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    add_compile_options(-Wa,-muse-unaligned-vector-move)  # GCC does not align Windows' stack for AVX (its bug 54412)
  endif()
endif()

add_library(kernels STATIC
  python/correlation.cpp python/dispatch.cpp python/files.cpp python/found.cpp python/kernels.cpp python/lines.cpp
  python/merging.cpp python/resize.cpp
  python/run_lengths.cpp)
# A fused multiply-add rounds once where the frameworks round twice, and Arm compilers fuse unless told not to.
set(arithmetic -ffp-contract=off -fno-math-errno -fno-trapping-math)
target_compile_options(kernels PUBLIC ${arithmetic} PRIVATE -Wall -Wextra)
target_include_directories(kernels PUBLIC .)
target_link_libraries(kernels PUBLIC Threads::Threads)

# python/kernels.cpp is compiled a second time for AVX2; python/dispatch.cpp picks one when the program runs.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_library(kernels_avx2 OBJECT python/kernels.cpp)
  target_compile_options(kernels_avx2 PRIVATE -mavx2 -mf16c ${arithmetic} -Wall -Wextra)
  target_compile_definitions(kernels_avx2 PRIVATE DETCLI_KERNELS=avx2_kernels)
  target_sources(kernels PRIVATE $<TARGET_OBJECTS:kernels_avx2>)
  target_compile_definitions(kernels PRIVATE DETCLI_HAS_AVX2)
endif()

if(DETCLI_TESTS)
  add_executable(kernel_tests ../../tests/native/kernel_tests.cpp)
  target_link_libraries(kernel_tests PRIVATE kernels)
  if(TARGET kernels_avx2)  # the tests compile the engine's loops themselves
    add_executable(kernel_tests_avx2 ../../tests/native/kernel_tests.cpp)
    target_compile_options(kernel_tests_avx2 PRIVATE -mavx2 -mf16c)
    target_link_libraries(kernel_tests_avx2 PRIVATE kernels)
  endif()
else()
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(nanobind CONFIG REQUIRED)
  nanobind_add_module(_kernels NOMINSIZE NB_STATIC python/bindings.cpp)
  target_link_libraries(_kernels PRIVATE kernels)
  install(TARGETS _kernels LIBRARY DESTINATION detcli/native)
endif()
