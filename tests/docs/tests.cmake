# The examples in the manual. What they call is tested under the sanitizers elsewhere.
if(TENURE_SANITIZE)
  return()
endif()

# They are written out while configuring, since clang-tidy reads them without a build.
set(blocks ${CMAKE_CURRENT_BINARY_DIR}/docs/blocks)
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/*.md ${PROJECT_SOURCE_DIR}/docs/*.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages} docs/pages.py)
execute_process(COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_LIST_DIR}/pages.py ${blocks}
                COMMAND_ERROR_IS_FATAL ANY)

# Like a user's program, they link the shared library and see only what it exports.
file(GLOB examples CONFIGURE_DEPENDS docs/*_examples.cpp)
add_executable(docs_cpp ${examples})
set_target_properties(docs_cpp PROPERTIES UNITY_BUILD ON)
target_sources(docs_cpp PRIVATE support/cuda.cpp)
target_link_libraries(docs_cpp PRIVATE GTest::gtest_main ${CMAKE_DL_LIBS})
target_compile_definitions(docs_cpp PRIVATE TENURE_STAND_IN="$<TARGET_FILE:tenure_stand_in>")
add_dependencies(docs_cpp tenure_stand_in)
add_executable(docs_c docs/examples.c)
add_executable(docs_readme docs/readme.cpp)
foreach(program docs_c docs_cpp docs_readme)
  target_include_directories(${program} PRIVATE ${blocks} . docs/outside)
  target_link_libraries(${program} PRIVATE tenure)
  target_compile_options(${program} PRIVATE -O0)
  tenure_warnings(${program})
endforeach()

add_test(NAME docs.cpp COMMAND docs_cpp --gtest_filter=-With*
         WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/docs)
tenure_pytest(docs.pages docs)
foreach(label ucx nixl s3)
  tenure_pytest(docs.${label} docs/with_${label}.py)
  set_tests_properties(docs.${label} PROPERTIES LABELS ${label})
endforeach()
# A folder that is read later gives the variable its default.
cmake_language(DEFER CALL set_property TEST docs.nixl APPEND
               PROPERTY ENVIRONMENT TENURE_TEST_NIXL=${TENURE_NIXL})

tenure_torch_pytest(docs.torch docs/with_torch.py)
