# Builds as part of Tenure, or alone against an installed one.
cmake_minimum_required(VERSION 3.25)
project(tenure_examples LANGUAGES C CXX)

if(NOT TARGET tenure::tenure)
  find_package(tenure REQUIRED)
  enable_testing()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE tenure::tenure)
  if(TENURE_SANITIZE) # the library then needs the sanitizer's C++ runtime
    set_target_properties(example_${name} PROPERTIES LINKER_LANGUAGE CXX)
  endif()
  add_test(NAME example.${name} COMMAND example_${name})
endforeach()

set_tests_properties(example.kv_handover PROPERTIES LABELS ucx
                     SKIP_REGULAR_EXPRESSION "install libucx-dev")
