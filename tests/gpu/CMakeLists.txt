# A program with real kernels. It is built wherever there is nvcc, and run by `./dev gpu`.
include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  message(STATUS "There is no nvcc, so tenure_gpu is not built")
  return()
endif()

set(CMAKE_CUDA_ARCHITECTURES 75-virtual 80-real 90-real)
if(NOT CMAKE_CUDA_HOST_COMPILER AND CMAKE_CXX_COMPILER_ID STREQUAL GNU) # or two runtimes are linked
  set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
endif()
enable_language(CUDA)
add_library(tenure_kernels STATIC kernels.cu)
set_target_properties(tenure_kernels PROPERTIES CUDA_STANDARD 17)
target_include_directories(tenure_kernels SYSTEM INTERFACE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})

add_executable(tenure_gpu checks.cpp main.cpp timings.cpp)
target_compile_options(tenure_gpu PRIVATE -O1)
target_link_libraries(tenure_gpu PRIVATE tenure tenure_kernels)
