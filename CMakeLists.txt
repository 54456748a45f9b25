cmake_minimum_required(VERSION 3.25)
project(
  tenure
  VERSION 0.1.0
  DESCRIPTION "A memory manager for machine-learning runtimes"
  LANGUAGES C CXX)

option(TENURE_TOOLS "Build the tenure command" ${PROJECT_IS_TOP_LEVEL})
option(TENURE_TESTS "Build the tests and examples" OFF)
option(TENURE_QUICK_TESTS "Leave out the tests and examples that take longest to build" OFF)
option(TENURE_BENCHMARKS "Build the benchmarks" OFF)
option(TENURE_GPU_CHECKS "Build the checks that need a GPU, even without the tests" OFF)
option(TENURE_WERROR "Treat warnings as errors" OFF)
set(TENURE_SANITIZE "" CACHE STRING "What to pass to -fsanitize=, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()

if(SKBUILD) # the prefix is the package's own folder
  set(CMAKE_INSTALL_LIBDIR lib)
endif()

include(GNUInstallDirs)
include(cmake/settings.cmake)
include(cmake/dependencies.cmake)

add_subdirectory(src)
if(TENURE_TOOLS OR TENURE_TESTS OR TENURE_GPU_CHECKS)
  include(cmake/python_package.cmake)
endif()
if(SKBUILD OR (TENURE_TOOLS AND TENURE_TESTS AND NOT TENURE_SANITIZE))
  add_subdirectory(python)
endif()
include(cmake/install.cmake)

if(TENURE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(TENURE_TESTS AND NOT TENURE_QUICK_TESTS AND NOT TENURE_SANITIZE STREQUAL thread)
  add_subdirectory(examples)
endif()
if(TENURE_GPU_CHECKS OR (TENURE_TESTS AND NOT TENURE_QUICK_TESTS AND NOT TENURE_SANITIZE))
  add_subdirectory(tests/gpu)
endif()
if(TENURE_BENCHMARKS)
  add_subdirectory(bench)
endif()
