# The extension `tenure._core`. It is built for a wheel, and for the tests.
option(TENURE_OPTIMISE_PYTHON "Optimise the extension in the build tree, as in a wheel" OFF)
if(NOT Python_EXECUTABLE AND Python3_EXECUTABLE)
  set(Python_EXECUTABLE ${Python3_EXECUTABLE})
endif()
find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                  OUTPUT_VARIABLE hint OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind 3.1 CONFIG QUIET HINTS ${hint})
endif()
if(NOT nanobind_FOUND)
  set(missing "The Python extension needs Python 3.10 or later with its headers (on Debian or "
              "Ubuntu: apt-get install python3-dev), and nanobind 3.1 in that Python.")
  if(SKBUILD)
    message(FATAL_ERROR ${missing})
  endif()
  message(WARNING ${missing} " Its tests will fail.")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(tenure_python NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN tenure ${sources})
target_link_libraries(tenure_python PRIVATE tenure ${CMAKE_DL_LIBS})
target_compile_definitions(tenure_python PRIVATE TENURE_VERSION="${PROJECT_VERSION}")
tenure_warnings(tenure_python)
# A RUNPATH would hide the interpreter's own RPATH. Under conda, the system's libstdc++ would then be
# loaded, which is too old for a PyTorch that is imported later.
target_link_options(tenure_python PRIVATE LINKER:--disable-new-dtags)
set_target_properties(tenure_python PROPERTIES
  OUTPUT_NAME _core
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/tenure
  INSTALL_RPATH $ORIGIN/${CMAKE_INSTALL_LIBDIR}
  UNITY_BUILD ON
  UNITY_BUILD_BATCH_SIZE 0)

# Most of nanobind's own build would go on reading the same headers.
get_target_property(runtime tenure_python LINK_LIBRARIES)
list(FILTER runtime INCLUDE REGEX "^nanobind")
set_target_properties(${runtime} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
                                            EXPORT_COMPILE_COMMANDS OFF)

if(SKBUILD)
  install(TARGETS tenure_python LIBRARY DESTINATION .)
elseif(NOT TENURE_OPTIMISE_PYTHON) # optimising would take longer than the tests run
  target_compile_options(tenure_python PRIVATE -O0)
  target_compile_options(${runtime} PRIVATE -O0)
endif()
