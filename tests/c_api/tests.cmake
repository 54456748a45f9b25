add_executable(c_store_test ${CMAKE_CURRENT_LIST_DIR}/store_test.c)
target_link_libraries(c_store_test PRIVATE tenure)
set_target_properties(c_store_test PROPERTIES LINKER_LANGUAGE CXX) # for a sanitizer's runtime
tenure_warnings(c_store_test)
add_test(NAME c_api.store COMMAND c_store_test)
