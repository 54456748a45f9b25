file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(tenure_stand_in SHARED ${sources})
# Apart from lib/, so that no run path leads a program to it by accident.
set_target_properties(tenure_stand_in PROPERTIES
  OUTPUT_NAME cuda
  SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/stand_in
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  UNITY_BUILD ON # most of each file's time would go on the same standard headers
  UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(tenure_stand_in PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(tenure_stand_in PRIVATE -O1)
# A private C++ runtime keeps a test's failing operator new out of the driver.
target_link_options(tenure_stand_in PRIVATE -static-libstdc++ LINKER:-z,nodelete
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
tenure_warnings(tenure_stand_in)

set_source_files_properties(cuda_h_check.cpp missing.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
find_path(TENURE_CUDA_INCLUDE_DIR cuda.h HINTS ENV CUDA_HOME PATHS /usr/local/cuda
          PATH_SUFFIXES include)
if(TENURE_CUDA_INCLUDE_DIR)
  target_include_directories(tenure_stand_in SYSTEM PRIVATE ${TENURE_CUDA_INCLUDE_DIR})
  target_compile_definitions(tenure_stand_in PRIVATE STAND_IN_HAS_CUDA_H)
endif()

add_subdirectory(runtime)

file(GLOB test_sources CONFIGURE_DEPENDS tests/*.cpp)
add_executable(stand_in_tests ${test_sources})
set_target_properties(stand_in_tests PROPERTIES UNITY_BUILD ON)
target_include_directories(stand_in_tests PRIVATE .)
target_link_libraries(stand_in_tests PRIVATE tenure_stand_in GTest::gtest_main)
target_compile_options(stand_in_tests PRIVATE -O0)
# A run path that outranks LD_LIBRARY_PATH, which may lead to a real driver.
target_link_options(stand_in_tests PRIVATE LINKER:--disable-new-dtags)
tenure_warnings(stand_in_tests)
gtest_discover_tests(stand_in_tests DISCOVERY_MODE PRE_TEST)
