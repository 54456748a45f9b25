# The stand-in runtime is compiled against CUDA 13's own headers. Only Python loads it, and Python
# cannot load a library that was built with a sanitizer.
set(header ${TENURE_CUDA_INCLUDE_DIR}/cuda_runtime_api.h)
if(TENURE_SANITIZE OR NOT EXISTS ${header})
  return()
endif()
file(READ ${header} declarations)
if(NOT declarations MATCHES "#define CUDART_VERSION +13")
  return()
endif()

# Writes a line of X(name) for each name that is the first group of `pattern` in `text`.
function(list_names output pattern text)
  string(REGEX MATCHALL "${pattern}" names "${text}")
  list(TRANSFORM names REPLACE "${pattern}" "X(\\1)\n")
  list(REMOVE_DUPLICATES names)
  list(JOIN names "" lines)
  file(CONFIGURE OUTPUT ${output} CONTENT "${lines}")
endfunction()
list_names(functions.inc "CUDARTAPI +(cuda[A-Za-z0-9_]+)\\(" "${declarations}")
file(READ ${TENURE_CUDA_INCLUDE_DIR}/driver_types.h types)
list_names(errors.inc " (cudaError[A-Za-z]+) += +[0-9]" "${types}")

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(tenure_stand_in_runtime SHARED ${sources})
set_target_properties(tenure_stand_in_runtime PROPERTIES
  OUTPUT_NAME cudart
  SOVERSION 13
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/stand_in/runtime
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  CXX_VISIBILITY_PRESET default
  UNITY_BUILD ON
  UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(missing.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O0)
target_include_directories(tenure_stand_in_runtime PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(tenure_stand_in_runtime SYSTEM PRIVATE ${TENURE_CUDA_INCLUDE_DIR})
target_link_libraries(tenure_stand_in_runtime PRIVATE tenure_stand_in)
target_compile_options(tenure_stand_in_runtime PRIVATE -O1)
# A run path that outranks LD_LIBRARY_PATH, which may lead to a real driver.
target_link_options(tenure_stand_in_runtime PRIVATE LINKER:--disable-new-dtags LINKER:-z,defs
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
tenure_warnings(tenure_stand_in_runtime)
