# The library's code, as objects, so that tests can reach what the shared library hides.
file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS
     base/*.cpp ranges/*.cpp os/*.cpp core/*.cpp storage/*.cpp allocators/*.cpp record/*.cpp
     tiers/*.cpp plan/*.cpp offload/*.cpp server/*.cpp spec/*.cpp c_api/*.cpp adapters/*.cpp)
list(FILTER library_sources EXCLUDE REGEX "/src/(storage/remote/module|adapters/shims)/")
if(TENURE_FLATC)
  list(FILTER library_sources EXCLUDE REGEX "/src/server/absent.cpp$")
else()
  list(FILTER library_sources EXCLUDE REGEX "/src/server/[^/]*$")
  list(APPEND library_sources ${CMAKE_CURRENT_SOURCE_DIR}/server/absent.cpp)
endif()
add_library(tenure_objects OBJECT ${library_sources})
target_include_directories(tenure_objects PUBLIC ${PROJECT_SOURCE_DIR}/include .)
target_link_libraries(tenure_objects PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
if(TARGET xxHash::xxHash)
  target_link_libraries(tenure_objects PRIVATE xxHash::xxHash)
  set_source_files_properties(tiers/checksum.cpp PROPERTIES COMPILE_DEFINITIONS TENURE_HAS_XXHASH)
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
    set_property(SOURCE tiers/checksum.cpp tiers/checksum_avx2.cpp
                 APPEND PROPERTY COMPILE_DEFINITIONS TENURE_AVX2_CHECKSUM)
    set_source_files_properties(tiers/checksum_avx2.cpp PROPERTIES COMPILE_OPTIONS -mavx2
                                SKIP_PRECOMPILE_HEADERS ON SKIP_UNITY_BUILD_INCLUSION ON)
  endif()
endif()
if(TENURE_FLATC)
  tenure_add_schema(tenure_objects ${CMAKE_CURRENT_SOURCE_DIR}/server/messages.fbs)
endif()
set_source_files_properties(c_api/version.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
                            COMPILE_DEFINITIONS TENURE_VERSION="${PROJECT_VERSION}")
# Neighbouring fields written one by one and then read as a vector stall the hot path.
target_compile_options(tenure_objects PRIVATE -fno-semantic-interposition -fno-tree-slp-vectorize)
# The lint preset does without these, and so finds what a folder forgets to include.
set(standard_headers <algorithm> <atomic> <chrono> <functional> <map> <memory> <mutex> <optional>
                     <ostream> <set> <span> <string> <thread> <unordered_map> <vector>)
target_precompile_headers(tenure_objects PRIVATE ${standard_headers})
tenure_warnings(tenure_objects)
tenure_unify_by_folder(tenure_objects)

add_library(tenure SHARED $<TARGET_OBJECTS:tenure_objects>)
add_library(tenure::tenure ALIAS tenure)
target_include_directories(tenure PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(tenure INTERFACE cxx_std_20)
target_link_libraries(tenure PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# It is never unloaded, since its threads and its handlers for fork and exit may outlive a dlclose.
target_link_options(tenure PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
set_target_properties(tenure PROPERTIES VERSION ${PROJECT_VERSION}
                                        SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${exports})

# libtenure looks for this module beside itself, and works without it.
if(TENURE_URING_INCLUDE_DIR AND TENURE_URING_LIBRARY)
  add_library(tenure_uring MODULE storage/file/uring_module.c)
  target_include_directories(tenure_uring PRIVATE .)
  target_include_directories(tenure_uring SYSTEM PRIVATE ${TENURE_URING_INCLUDE_DIR})
  target_compile_definitions(tenure_uring PRIVATE _GNU_SOURCE)
  target_link_libraries(tenure_uring PRIVATE ${TENURE_URING_LIBRARY})
  tenure_warnings(tenure_uring)
  add_dependencies(tenure tenure_uring)
endif()

if(TARGET CURL::libcurl AND TARGET OpenSSL::Crypto)
  add_library(tenure_curl MODULE storage/object/curl_module.c)
  target_include_directories(tenure_curl PRIVATE .)
  target_link_libraries(tenure_curl PRIVATE CURL::libcurl OpenSSL::Crypto)
  set_target_properties(tenure_curl PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON) # as from conda
  tenure_warnings(tenure_curl)
  add_dependencies(tenure tenure_curl)
endif()

# It needs this one only for a transfer agent on UCX.
if(TENURE_UCX_INCLUDE_DIR AND TENURE_UCP_LIBRARY AND TENURE_UCS_LIBRARY)
  file(GLOB ucx_sources CONFIGURE_DEPENDS storage/remote/module/*.cpp)
  add_library(tenure_ucx MODULE ${ucx_sources})
  target_include_directories(tenure_ucx PRIVATE ${PROJECT_SOURCE_DIR}/include .)
  target_include_directories(tenure_ucx SYSTEM PRIVATE ${TENURE_UCX_INCLUDE_DIR})
  target_link_libraries(tenure_ucx PRIVATE ${TENURE_UCP_LIBRARY} ${TENURE_UCS_LIBRARY})
  set_target_properties(tenure_ucx PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  tenure_warnings(tenure_ucx)
  add_dependencies(tenure tenure_ucx)
endif()

if(NOT TENURE_TOOLS)
  return()
endif()

# The tools use only the library's public interface and the header-only parts of base/. They compile
# `physical_memory` from os/ for themselves, since the shared library hides it.
file(GLOB_RECURSE tool_sources CONFIGURE_DEPENDS trace/*.cpp replay/*.cpp doctor/*.cpp
     verdict/*.cpp report/*.cpp)
add_library(tenure_tools STATIC ${tool_sources} os/file.cpp os/memory.cpp)
target_include_directories(tenure_tools PUBLIC ${PROJECT_SOURCE_DIR}/include .)
target_link_libraries(tenure_tools PRIVATE fmt::fmt nlohmann_json::nlohmann_json ZLIB::ZLIB)
include(report/page/embed.cmake)
tenure_warnings(tenure_tools)
tenure_unify_by_folder(tenure_tools)

# This only reads arguments, so it is not optimised. It is an archive in order to be linked last:
# the linker keeps the first copy of a template, and this one's std::string is slow.
add_library(tenure_grammar STATIC cli/main.cpp)
target_link_libraries(tenure_grammar PRIVATE tenure_tools CLI11::CLI11)
target_compile_definitions(tenure_grammar PRIVATE TENURE_VERSION="${PROJECT_VERSION}")
target_compile_options(tenure_grammar PRIVATE -O0)
tenure_warnings(tenure_grammar)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
list(FILTER cli_sources EXCLUDE REGEX "/main.cpp$")
add_executable(tenure_cli ${cli_sources})
target_link_libraries(tenure_cli PRIVATE tenure_tools tenure_grammar tenure)
set_target_properties(tenure_cli PROPERTIES OUTPUT_NAME tenure)
tenure_warnings(tenure_cli)
