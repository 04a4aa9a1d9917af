cmake_minimum_required(VERSION 3.18...3.30)
project(detcli LANGUAGES CXX)

option(DETCLI_TESTS "Build the kernels' own tests in place of the Python module" OFF)

if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang" OR MSVC)
  message(FATAL_ERROR "The native engine is written with GCC's and Clang's vector types.")
endif()
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(Threads REQUIRED)

add_library(kernels STATIC
  candidates.cpp correlation.cpp decode.cpp dispatch.cpp engine.cpp kept.cpp lines.cpp rescore.cpp sort.cpp vector.cpp)
# A fused multiply-add rounds once where the frameworks round twice, and Arm compilers fuse unless told not to.
target_compile_options(kernels PUBLIC -ffp-contract=off -fno-math-errno -fno-trapping-math PRIVATE -Wall -Wextra)
target_include_directories(kernels PUBLIC .)
target_link_libraries(kernels PUBLIC Threads::Threads)

# vector.cpp is compiled a second time for AVX2; dispatch.cpp picks one when the program runs.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_library(vector_avx2 OBJECT vector.cpp)
  target_compile_options(vector_avx2 PRIVATE -mavx2 -mf16c -ffp-contract=off -Wall -Wextra)
  target_compile_definitions(vector_avx2 PRIVATE DETCLI_VECTOR_TABLE=avx2_kernels)
  target_sources(kernels PRIVATE $<TARGET_OBJECTS:vector_avx2>)
  target_compile_definitions(kernels PRIVATE DETCLI_HAS_AVX2)
endif()

if(DETCLI_TESTS)
  add_executable(kernel_tests ../../tests/native/kernel_tests.cpp)
  target_link_libraries(kernel_tests PRIVATE kernels)
else()
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(nanobind CONFIG REQUIRED)
  nanobind_add_module(_kernels NOMINSIZE NB_STATIC bindings.cpp)
  target_link_libraries(_kernels PRIVATE kernels)
  install(TARGETS _kernels LIBRARY DESTINATION detcli/native)
endif()
