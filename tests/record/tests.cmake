add_executable(recorded_program ${CMAKE_CURRENT_LIST_DIR}/program.c)
target_link_libraries(recorded_program PRIVATE tenure)
set_target_properties(recorded_program PROPERTIES LINKER_LANGUAGE CXX) # for a sanitizer's runtime
tenure_warnings(recorded_program)
tenure_pytest(record.programs record/test_programs.py)
