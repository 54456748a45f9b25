# Each dependency is the system's package if there is one, or else a pinned upstream release, or
# else, if headers are all that it needs, the distribution's package unpacked in the build folder.
# FETCHCONTENT_SOURCE_DIR_<NAME> replaces the download. libtenure links none of them.
include(FetchContent)
include(${CMAKE_CURRENT_LIST_DIR}/apt.cmake)
list(PREPEND CMAKE_MODULE_PATH ${CMAKE_CURRENT_LIST_DIR})

option(TENURE_DOWNLOAD "Download dependencies that are not installed" ON)

set(missing_names "")
set(missing_packages "")

function(tenure_add_dependency name)
  set(CMAKE_UNITY_BUILD OFF) # zlib's files cannot be compiled as one
  FetchContent_Declare(${name} ${ARGN} SYSTEM)
  FetchContent_MakeAvailable(${name})
endfunction()

# Sets `result` to where the release's archive is, if it could be had.
function(tenure_download name url sha256 result)
  set(archive ${PROJECT_BINARY_DIR}/downloads/${name}-${sha256}.tar)
  if(TENURE_DOWNLOAD AND NOT EXISTS ${archive})
    message(STATUS "${name} is not installed; downloading ${url}")
    file(DOWNLOAD ${url} ${archive}.part STATUS status TLS_VERIFY ON INACTIVITY_TIMEOUT 30)
    if(status MATCHES "^0;")
      file(RENAME ${archive}.part ${archive})
    endif()
  endif()
  set(${result} ${archive} PARENT_SCOPE)
endfunction()

macro(tenure_require name version debian_package url sha256)
  find_package(${name} ${version} QUIET)
  string(TOUPPER FETCHCONTENT_SOURCE_DIR_${name} unpacked)
  if(NOT ${name}_FOUND AND ${unpacked})
    tenure_add_dependency(${name} SOURCE_DIR ${${unpacked}})
  elseif(NOT ${name}_FOUND)
    tenure_download(${name} ${url} ${sha256} archive)
    set(headers "")
    if(TENURE_DOWNLOAD AND NOT EXISTS ${archive}
       AND "${name}" MATCHES "CLI11|fmt|nlohmann_json|xxHash")
      tenure_apt_headers(${debian_package} ${version} headers)
    endif()
    if(EXISTS ${archive})
      tenure_add_dependency(${name} URL ${archive} URL_HASH SHA256=${sha256})
    elseif(headers)
      add_library(${name}::${name} INTERFACE IMPORTED)
      target_include_directories(${name}::${name} INTERFACE ${headers})
      target_compile_definitions(${name}::${name} INTERFACE FMT_HEADER_ONLY)
    else()
      list(APPEND missing_names "${name} ${version} or later")
      string(APPEND missing_packages " ${debian_package}")
    endif()
  endif()
endmacro()

# Options of the downloaded projects.
set(BUILD_SHARED_LIBS OFF)
set(FMT_INSTALL OFF)
set(INSTALL_GTEST OFF)
set(SKIP_INSTALL_ALL ON)
set(ZLIB_BUILD_EXAMPLES OFF)
set(BENCHMARK_ENABLE_TESTING OFF)
set(BENCHMARK_ENABLE_INSTALL OFF)
set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)

find_package(Threads REQUIRED)

tenure_require(xxHash 0.8 libxxhash-dev
  https://github.com/Cyan4973/xxHash/archive/refs/tags/v0.8.3.tar.gz
  aae608dfe8213dfd05d909a57718ef82f30722c392344583d3f39050c7f29a80)
if(missing_names AND NOT TENURE_TOOLS) # the library alone can do without
  message(STATUS "xxHash is not installed, so the block store will have no disk or S3 tier. "
                 "On Debian or Ubuntu: apt-get install libxxhash-dev")
  set(missing_names "")
  set(missing_packages "")
elseif(NOT TARGET xxHash::xxHash) # its release has the header at the top, and no CMakeLists.txt
  if(NOT xxHash_FOUND)
    FetchContent_GetProperties(xxHash SOURCE_DIR xxHash_INCLUDE_DIR)
  endif()
  add_library(xxHash::xxHash INTERFACE IMPORTED)
  target_include_directories(xxHash::xxHash INTERFACE ${xxHash_INCLUDE_DIR})
endif()

include(${CMAKE_CURRENT_LIST_DIR}/flatbuffers.cmake)
if(NOT TENURE_FLATC AND (TENURE_TOOLS OR TENURE_TESTS))
  list(APPEND missing_names "FlatBuffers 2.0 or later")
  string(APPEND missing_packages " libflatbuffers-dev flatbuffers-compiler")
elseif(NOT TENURE_FLATC) # the library alone can do without
  message(STATUS "FlatBuffers is not installed, so the block store will have no server. "
                 "On Debian or Ubuntu: apt-get install libflatbuffers-dev flatbuffers-compiler")
endif()

# Optional, and only for a module that libtenure loads at run time.
find_path(TENURE_URING_INCLUDE_DIR liburing.h)
find_library(TENURE_URING_LIBRARY uring)
if(NOT TENURE_URING_INCLUDE_DIR OR NOT TENURE_URING_LIBRARY)
  message(STATUS "liburing is not installed, so disk storage will use pread and pwrite. "
                 "On Debian or Ubuntu: apt-get install liburing-dev")
endif()
find_package(CURL 7.87 QUIET)
find_package(OpenSSL 1.1 QUIET COMPONENTS Crypto)
if(NOT CURL_FOUND OR NOT OpenSSL_FOUND)
  message(STATUS "libcurl 7.87 or later, or OpenSSL, is not installed, so there will be no S3 "
                 "storage. On Debian or Ubuntu: apt-get install libcurl4-openssl-dev libssl-dev")
endif()

find_path(TENURE_UCX_INCLUDE_DIR ucp/api/ucp.h)
find_library(TENURE_UCP_LIBRARY ucp)
find_library(TENURE_UCS_LIBRARY ucs)
if(NOT TENURE_UCX_INCLUDE_DIR OR NOT TENURE_UCP_LIBRARY OR NOT TENURE_UCS_LIBRARY)
  message(STATUS "UCX is not installed, so transfer agents will have only NIXL. "
                 "On Debian or Ubuntu: apt-get install libucx-dev")
endif()

if(TENURE_TOOLS)
  tenure_require(CLI11 2.1 libcli11-dev
    https://github.com/CLIUtils/CLI11/archive/refs/tags/v2.4.2.tar.gz
    f2d893a65c3b1324c50d4e682c0cdc021dd0477ae2c048544f39eed6654b699a)
  tenure_require(fmt 9 libfmt-dev
    https://github.com/fmtlib/fmt/archive/refs/tags/10.2.1.tar.gz
    1250e4cc58bf06ee631567523f48848dc4596133e163f02615c97f78bab6c811)
  tenure_require(nlohmann_json 3.11 nlohmann-json3-dev
    https://github.com/nlohmann/json/releases/download/v3.11.3/json.tar.xz
    d6c65aca6b1ed68e7a182f4757257b107ae403032760ed6ef121c9d55e81757d)
  tenure_require(ZLIB 1.2 zlib1g-dev
    https://github.com/madler/zlib/releases/download/v1.3.1/zlib-1.3.1.tar.gz
    9a93b2b7dfdac77ceba5a558a580e74667dd6fede4585b91eefb60f03b72df23)
  if(TARGET zlibstatic AND NOT TARGET ZLIB::ZLIB)
    add_library(ZLIB::ZLIB ALIAS zlibstatic)
  endif()
endif()

if(TENURE_TESTS)
  tenure_require(GTest 1.12 "libgtest-dev libgmock-dev"
    https://github.com/google/googletest/archive/refs/tags/v1.14.0.tar.gz
    8ad598c73ad796e0d8280b082cebd82a630d73e73cd3c70057938a6501bba5d7)
endif()

if(TENURE_BENCHMARKS)
  tenure_require(benchmark 1.7 libbenchmark-dev
    https://github.com/google/benchmark/archive/refs/tags/v1.8.3.tar.gz
    6bc180a57d23d4d9515519f92b0c83d61b05b5bab188961f36ac7b06b0d9e9ce)
endif()

if(missing_names)
  list(JOIN missing_names ", " missing_names)
  message(FATAL_ERROR "Not installed, and not downloaded: ${missing_names}. On Debian or Ubuntu:\n"
                      " apt-get install${missing_packages}")
endif()
