include(GoogleTest)

function(tenure_add_suites target)
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${target}_suites.cmake)
  file(GENERATE OUTPUT ${script} CONTENT "set(program [[$<TARGET_FILE:${target}>]])
include([[${CMAKE_CURRENT_FUNCTION_LIST_DIR}/list_suites.cmake]])\n")
  set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${script})
endfunction()

set(TENURE_SHARED_DATA ${PROJECT_SOURCE_DIR}/../shared/data
    CACHE PATH "Public traces to test on; those tests are skipped if it is absent")

add_subdirectory(stand_in)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/tests/(stand_in|gpu|project|adapters_cuda|fuzz|docs|offloading)/")
if(NOT TENURE_TOOLS)
  list(FILTER sources EXCLUDE REGEX "/tests/(record|trace|replay)/")
endif()
# The tools start no thread, so under ThreadSanitizer they only read what the recorder's tests write.
if(TENURE_TOOLS AND TENURE_SANITIZE STREQUAL thread)
  list(FILTER sources EXCLUDE REGEX "/tests/(trace|replay)/")
  target_compile_options(tenure_tools PRIVATE -O0)
endif()
set(slow_folders "/tests/(docs|faults|gpu|storage/(object|remote)|adapters/(ipc|torch_cuda))/")
if(TENURE_QUICK_TESTS)
  list(FILTER sources EXCLUDE REGEX ${slow_folders})
endif()
set(TENURE_TEST_FOLDERS "" CACHE STRING "Compile only these folders of tests/, such as core|spec")
if(TENURE_TEST_FOLDERS)
  list(FILTER sources INCLUDE REGEX "/tests/((support|${TENURE_TEST_FOLDERS})/|.*/io_fault)")
endif()
add_executable(tenure_tests ${sources})
target_include_directories(tenure_tests PRIVATE .)
target_link_libraries(tenure_tests PRIVATE $<TARGET_NAME_IF_EXISTS:tenure_tools> tenure_objects
                                           GTest::gmock_main)
if(TENURE_CUDA_INCLUDE_DIR)
  target_include_directories(tenure_tests SYSTEM PRIVATE ${TENURE_CUDA_INCLUDE_DIR})
  target_compile_definitions(tenure_tests PRIVATE TENURE_HAS_CUDA_H)
endif()
# Its names would clash with the stand-in's.
set_source_files_properties(storage/cuda/api_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
find_path(TENURE_CCCL_INCLUDE_DIR cuda/memory_resource HINTS ${TENURE_CUDA_INCLUDE_DIR}
          PATH_SUFFIXES cccl)
if(TENURE_CUDA_INCLUDE_DIR AND TENURE_CCCL_INCLUDE_DIR)
  set_source_files_properties(core/cuda_resource_test.cpp PROPERTIES
    SKIP_UNITY_BUILD_INCLUSION ON
    COMPILE_OPTIONS "-DTENURE_HAS_CCCL;-isystem${TENURE_CCCL_INCLUDE_DIR}")
endif()
add_dependencies(tenure_tests tenure_stand_in)
target_compile_definitions(tenure_tests PRIVATE TENURE_STAND_IN="$<TARGET_FILE:tenure_stand_in>")
target_compile_definitions(tenure_tests PRIVATE TENURE_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                                                TENURE_SHARED_DATA="${TENURE_SHARED_DATA}")
# Test code is most of the build, and the time of a test is spent in the library.
target_compile_options(tenure_tests PRIVATE -O0)
target_precompile_headers(tenure_tests PRIVATE <gmock/gmock.h> <gtest/gtest.h> <filesystem> <fstream>
                          <future> <mutex> <numeric> <span> <thread> <unordered_map>)
tenure_warnings(tenure_tests)
tenure_unify_by_folder(tenure_tests)
tenure_add_suites(tenure_tests)

# storage/file/io_fault.cpp stands between the library and these calls.
foreach(call openat fstat fstatvfs fcntl fallocate ftruncate unlinkat mmap pread pwrite
        fdatasync fsync)
  target_link_options(tenure_tests PRIVATE LINKER:--wrap=${call})
endforeach()
if(TARGET tenure_uring)
  add_dependencies(tenure_tests tenure_uring)
endif()

if(NOT TENURE_TOOLS)
  return()
endif()

find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)

function(tenure_pytest name path)
  if(TENURE_SANITIZE STREQUAL thread)
    return()
  endif()
  add_test(NAME ${name} COMMAND Python3::Interpreter -B -m pytest -q -rs -p no:cacheprovider
                                ${CMAKE_CURRENT_SOURCE_DIR}/${path} ${ARGN})
  set_property(TEST ${name} PROPERTY ENVIRONMENT
               TENURE_BUILD_DIR=${PROJECT_BINARY_DIR} TENURE_SHARED_DATA=${TENURE_SHARED_DATA})
  set_property(TEST ${name} PROPERTY COST 10) # started early, so that no core idles at the end
endfunction()

# For tests that run inside the Python with PyTorch, if there is one.
function(tenure_torch_pytest name path)
  if(TENURE_TORCH_PYTHON)
    add_test(NAME ${name} COMMAND ${TENURE_TORCH_PYTHON} -B -m pytest -q -rs -p no:cacheprovider
                                  ${CMAKE_CURRENT_SOURCE_DIR}/${path})
    set_tests_properties(${name} PROPERTIES LABELS torch
                         ENVIRONMENT TENURE_BUILD_DIR=${PROJECT_BINARY_DIR} ${ARGN})
  endif()
endfunction()

# For tests that run inside the Python with the frameworks' CUDA builds, if there is one. They share
# the shims that they build, and the bytecode, which the installation leaves out.
function(tenure_torch_cuda_pytest name path)
  if(TENURE_TORCH_CUDA_PYTHON AND NOT TENURE_SANITIZE)
    add_test(NAME ${name} COMMAND ${TENURE_TORCH_CUDA_PYTHON} -m pytest -q -rs -p no:cacheprovider
                                  -p no:hypothesispytest ${CMAKE_CURRENT_SOURCE_DIR}/${path})
    set_tests_properties(${name} PROPERTIES LABELS torch-cuda ${ARGN})
    set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT
                 TENURE_BUILD_DIR=${PROJECT_BINARY_DIR}
                 TENURE_CACHE_DIR=${PROJECT_BINARY_DIR}/torch-cuda/shims
                 PYTHONDONTWRITEBYTECODE=
                 PYTHONPYCACHEPREFIX=${PROJECT_BINARY_DIR}/torch-cuda/bytecode)
  endif()
endfunction()

tenure_pytest(cli.replay cli/test_replay.py)
tenure_pytest(cli.snapshots cli/test_snapshots.py)
tenure_pytest(cli.bad_input cli/test_bad_input.py)
tenure_pytest(cli.cuda cli/test_cuda.py)
tenure_pytest(cli.kv cli/test_kv.py)

# A folder with tests that need more than the above declares them itself.
file(GLOB_RECURSE declarations CONFIGURE_DEPENDS tests.cmake)
if(TENURE_QUICK_TESTS)
  list(FILTER declarations EXCLUDE REGEX ${slow_folders})
endif()
foreach(declaration IN LISTS declarations)
  include(${declaration})
endforeach()
