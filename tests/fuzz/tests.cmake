# libFuzzer comes with clang. An object library lets the lint preset see the sources too.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang" OR TENURE_SANITIZE MATCHES "thread")
  return()
endif()
file(GLOB fuzz_sources CONFIGURE_DEPENDS fuzz/*.cpp)
add_library(tenure_fuzz_targets OBJECT ${fuzz_sources} offload/patterns.cpp support/cuda.cpp)
target_include_directories(tenure_fuzz_targets PRIVATE .)
target_link_libraries(tenure_fuzz_targets PUBLIC tenure_tools tenure_objects GTest::gmock)
target_compile_definitions(tenure_fuzz_targets PRIVATE TENURE_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                           TENURE_STAND_IN="$<TARGET_FILE:tenure_stand_in>")
target_compile_options(tenure_fuzz_targets PRIVATE -O0)
tenure_warnings(tenure_fuzz_targets)
tenure_unify_by_folder(tenure_fuzz_targets)
if(NOT TENURE_SANITIZE MATCHES "address")
  return()
endif()

# Counters cost the other tests little, and spare a second build.
foreach(target tenure_objects tenure_tools)
  target_compile_options(${target} PRIVATE -fsanitize-coverage=inline-8bit-counters,pc-table)
endforeach()
add_executable(tenure_fuzzer)
target_link_libraries(tenure_fuzzer PRIVATE tenure_fuzz_targets tenure_objects)
target_link_options(tenure_fuzzer PRIVATE -fsanitize=fuzzer)
add_dependencies(tenure_fuzzer tenure_stand_in tenure)  # for its modules

# The target's name, how many inputs a brief run tries, and a pattern for its seeds.
function(tenure_fuzz name runs)
  file(GLOB seeds ${ARGN})
  list(JOIN seeds , seeds)
  add_test(NAME fuzz.${name} COMMAND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/run.sh
                                     $<TARGET_FILE:tenure_fuzzer> ${name} ${runs} ${seeds})
  set_tests_properties(fuzz.${name} PROPERTIES LABELS fuzz)
endfunction()

foreach(name pool arena cache persistent streams planned offload store)
  tenure_fuzz(${name} 60 fuzz/seeds/choices fuzz/seeds/${name}-*)
endforeach()
tenure_fuzz(spec 4000 fuzz/seeds/*.spec)
tenure_fuzz(trace 6000 trace/samples/*)
tenure_fuzz(plan 1500 plan/*.csv)
tenure_fuzz(disk 150 fuzz/seeds/disk-*)
tenure_fuzz(s3 2000 fuzz/seeds/s3-*)
tenure_fuzz(descriptor 5000 core/samples/*.descriptor storage/remote/*.metadata)
tenure_fuzz(agent 3000 fuzz/seeds/choices)
tenure_fuzz(server 100 fuzz/seeds/choices)
