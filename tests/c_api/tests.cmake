foreach(name store engine_calls)
  add_executable(c_${name}_test ${CMAKE_CURRENT_LIST_DIR}/${name}_test.c)
  target_link_libraries(c_${name}_test PRIVATE tenure)
  set_target_properties(c_${name}_test PROPERTIES LINKER_LANGUAGE CXX) # for a sanitizer's runtime
  tenure_warnings(c_${name}_test)
  add_test(NAME c_api.${name} COMMAND c_${name}_test)
endforeach()
