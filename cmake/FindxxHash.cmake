# Finds xxHash's header, which is all that Tenure uses. Distributions ship no CMake package for it.
find_path(xxHash_INCLUDE_DIR xxhash.h)
if(EXISTS ${xxHash_INCLUDE_DIR}/xxhash.h)
  file(STRINGS ${xxHash_INCLUDE_DIR}/xxhash.h xxHash_VERSION
       REGEX "^#define XXH_VERSION_(MAJOR|MINOR|RELEASE) ")
  string(REGEX MATCHALL "[0-9]+" xxHash_VERSION "${xxHash_VERSION}")
  list(JOIN xxHash_VERSION . xxHash_VERSION)
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(xxHash REQUIRED_VARS xxHash_INCLUDE_DIR xxHash_VERSION
                                  VERSION_VAR xxHash_VERSION)
