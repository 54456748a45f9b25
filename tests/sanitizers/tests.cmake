if(NOT TENURE_SANITIZE)
  return()
endif()

add_library(tenure_sanitizer_options OBJECT ${CMAKE_CURRENT_LIST_DIR}/options.c)

function(tenure_give_sanitizer_options folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    if(type STREQUAL EXECUTABLE)
      target_sources(${target} PRIVATE $<TARGET_OBJECTS:tenure_sanitizer_options>)
    endif()
  endforeach()
  get_directory_property(children DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(child IN LISTS children)
    tenure_give_sanitizer_options(${child})
  endforeach()
endfunction()

# Once every program of the project is declared.
cmake_language(DEFER DIRECTORY ${PROJECT_SOURCE_DIR}
               CALL tenure_give_sanitizer_options ${PROJECT_SOURCE_DIR})

if(TENURE_SANITIZE MATCHES address)
  add_library(thread_local_library MODULE ${CMAKE_CURRENT_LIST_DIR}/thread_local.c)
  add_executable(leak_check ${CMAKE_CURRENT_LIST_DIR}/leak_check.c)
  target_link_libraries(leak_check PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  tenure_warnings(leak_check)
  add_test(NAME sanitizers.leak_check COMMAND leak_check $<TARGET_FILE:thread_local_library>)
endif()
