# Read by CTest. Makes one test of each suite of the GoogleTest `program`.
#
# Under a sanitizer, starting a process takes longer than most tests do. The tests must be
# independent in any case, since `./dev gpu` runs them all in one.
execute_process(COMMAND ${program} --gtest_list_tests OUTPUT_VARIABLE listing
                RESULT_VARIABLE status ERROR_QUIET TIMEOUT 120)
string(REGEX MATCHALL "\n[A-Za-z0-9_/]+\\." suites "\n${listing}")
if(NOT status EQUAL 0 OR NOT suites)
  get_filename_component(name ${program} NAME)
  add_test(${name}.cannot_list_its_tests false)
endif()
foreach(suite IN LISTS suites)
  string(REGEX REPLACE "[\n.]" "" suite ${suite})
  add_test(${suite} ${program} --gtest_filter=${suite}.*)
  if(suite MATCHES "Ucx")
    set_tests_properties(${suite} PROPERTIES LABELS ucx)
  endif()
endforeach()
