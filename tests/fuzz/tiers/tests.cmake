# The readers of the disk tier's files and of S3's answers. They are inside the library.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang" OR TENURE_SANITIZE MATCHES "thread"
   OR NOT TARGET xxHash::xxHash)
  return()
endif()
set(disk_runs 150) # each starts two stores, with their threads
set(s3_runs 2000)
foreach(name disk s3)
  add_library(tenure_${name}_fuzzing OBJECT fuzz/tiers/${name}_fuzzer.cpp)
  target_include_directories(tenure_${name}_fuzzing PRIVATE .)
  target_link_libraries(tenure_${name}_fuzzing PUBLIC tenure_objects)
  tenure_warnings(tenure_${name}_fuzzing)
  if(TENURE_SANITIZE MATCHES "address")
    target_compile_options(tenure_objects PRIVATE -fsanitize-coverage=inline-8bit-counters,pc-table)
    add_executable(tenure_${name}_fuzzer)
    target_link_libraries(tenure_${name}_fuzzer PRIVATE tenure_${name}_fuzzing tenure_objects)
    target_link_options(tenure_${name}_fuzzer PRIVATE -fsanitize=fuzzer)
    file(GLOB seeds ${CMAKE_CURRENT_LIST_DIR}/seeds/${name}-*)
    list(JOIN seeds , seeds)
    add_test(NAME fuzz.${name}
             COMMAND tenure_${name}_fuzzer -seed=1 -runs=${${name}_runs} -verbosity=0
                     -print_funcs=0 -seed_inputs=${seeds})
  endif()
endforeach()
