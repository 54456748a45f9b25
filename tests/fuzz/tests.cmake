# libFuzzer comes with clang. An object library lets the lint preset see the source too.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang" OR TENURE_SANITIZE MATCHES "thread")
  return()
endif()
add_library(tenure_trace_fuzzing OBJECT fuzz/trace_fuzzer.cpp)
target_link_libraries(tenure_trace_fuzzing PUBLIC tenure_tools tenure)
tenure_warnings(tenure_trace_fuzzing)
add_library(tenure_plan_fuzzing OBJECT fuzz/plan_fuzzer.cpp)
target_include_directories(tenure_plan_fuzzing PRIVATE .)
target_link_libraries(tenure_plan_fuzzing PUBLIC tenure)
tenure_warnings(tenure_plan_fuzzing)
if(NOT TENURE_SANITIZE MATCHES "address")
  return()
endif()

# Counters cost the other tests little, and spare a second build of the readers.
target_compile_options(tenure_tools PRIVATE -fsanitize-coverage=inline-8bit-counters,pc-table)
add_executable(tenure_trace_fuzzer)
target_link_libraries(tenure_trace_fuzzer PRIVATE tenure_trace_fuzzing)
target_link_options(tenure_trace_fuzzer PRIVATE -fsanitize=fuzzer)

# A fixed seed and count, and no corpus that grows, so that each run tries the same inputs.
foreach(seed snapshot.pickle export-1.pickle snapshot.json profile.json rmm.csv
        version-1-recorded.trace)
  add_test(NAME fuzz.${seed}
           COMMAND tenure_trace_fuzzer -seed=1 -runs=2000 -verbosity=0
                   -seed_inputs=${CMAKE_CURRENT_SOURCE_DIR}/trace/samples/${seed})
endforeach()

add_executable(tenure_plan_fuzzer)
target_link_libraries(tenure_plan_fuzzer PRIVATE tenure_plan_fuzzing)
target_compile_options(tenure_plan_fuzzing
                       PRIVATE -fsanitize-coverage=inline-8bit-counters,pc-table)
target_link_options(tenure_plan_fuzzer PRIVATE -fsanitize=fuzzer)
foreach(seed version-1.csv spreadsheet.csv)
  add_test(NAME fuzz.plan.${seed}
           COMMAND tenure_plan_fuzzer -seed=1 -runs=1000 -verbosity=0 -print_funcs=0
                   -seed_inputs=${CMAKE_CURRENT_SOURCE_DIR}/plan/${seed})
endforeach()
