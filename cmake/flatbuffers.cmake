# FlatBuffers' headers and its compiler, which must be of one version. They are the system's, or else
# the distribution's packages unpacked in the build folder, or else a pinned release, which comes
# last because its compiler takes minutes to build. TENURE_FLATC is false if none can be had.

function(tenure_find_flatbuffers)
  find_path(TENURE_FLATBUFFERS_INCLUDE_DIR flatbuffers/verifier.h) # which came with 2.0
  set(headers ${TENURE_FLATBUFFERS_INCLUDE_DIR})
  if(headers)
    find_program(flatc flatc PATHS ${headers}/../bin NO_DEFAULT_PATH NO_CACHE)
  endif()
  set(release "")
  if(NOT flatc AND FETCHCONTENT_SOURCE_DIR_FLATBUFFERS)
    set(release SOURCE_DIR ${FETCHCONTENT_SOURCE_DIR_FLATBUFFERS})
  elseif(NOT flatc AND TENURE_DOWNLOAD)
    tenure_apt_headers(libflatbuffers-dev 2.0.6 headers)
    tenure_apt_headers(flatbuffers-compiler 2.0.6 beside_flatc)
    if(headers AND beside_flatc)
      cmake_path(SET flatc NORMALIZE ${beside_flatc}/../bin/flatc)
    else()
      set(sha256 4157c5cacdb59737c5d627e47ac26b140e9ee28b1102f812b36068aab728c1ed)
      tenure_download(FlatBuffers
        https://github.com/google/flatbuffers/archive/refs/tags/v24.3.25.tar.gz ${sha256} archive)
      if(EXISTS ${archive})
        set(release URL ${archive} URL_HASH SHA256=${sha256})
      endif()
    endif()
  endif()
  if(release)
    set(FLATBUFFERS_BUILD_FLATLIB OFF)
    set(FLATBUFFERS_BUILD_TESTS OFF)
    set(FLATBUFFERS_INSTALL OFF)
    tenure_add_dependency(FlatBuffers ${release})
    FetchContent_GetProperties(FlatBuffers SOURCE_DIR unpacked)
    set(headers ${unpacked}/include)
    set(flatc flatc) # its target
  endif()
  set(TENURE_FLATC ${flatc} PARENT_SCOPE)
  set(TENURE_FLATBUFFERS_HEADERS ${headers} PARENT_SCOPE)
endfunction()

tenure_find_flatbuffers()

# Gives the target <NAME_generated.h>. It is made while configuring where that is possible, so that
# clang-tidy and editors find it before any build.
function(tenure_add_schema target schema)
  cmake_path(GET schema STEM name)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/generated)
  set(header ${folder}/${name}_generated.h)
  set(generate ${TENURE_FLATC} --cpp --gen-object-api --scoped-enums -o ${folder} ${schema})
  if(NOT TARGET ${TENURE_FLATC} AND NOT EXISTS ${header})
    execute_process(COMMAND ${generate} COMMAND_ERROR_IS_FATAL ANY)
  endif()
  add_custom_command(OUTPUT ${header} COMMAND ${generate} DEPENDS ${schema} VERBATIM)
  target_sources(${target} PRIVATE ${header})
  target_include_directories(${target} SYSTEM PUBLIC ${folder} ${TENURE_FLATBUFFERS_HEADERS})
endfunction()
