# The headers of a Debian or Ubuntu package, for a machine that reaches its distribution's mirror
# and not GitHub. apt checks the signatures. Only the build folder is written.

# apt's own lists may be missing or stale, so the second try fetches a private copy.
function(tenure_apt_download package folder)
  set(state ${PROJECT_BINARY_DIR}/downloads/apt)
  set(quietly WORKING_DIRECTORY ${folder} OUTPUT_QUIET ERROR_QUIET TIMEOUT 300)
  file(MAKE_DIRECTORY ${folder} ${state}/lists/partial)
  file(WRITE ${state}/no-hooks.conf
       "#clear APT::Update::Pre-Invoke;\n#clear APT::Update::Post-Invoke;\n"
       "#clear APT::Update::Post-Invoke-Success;\n")
  set(apt apt-get -c ${state}/no-hooks.conf -o Dir::Cache=${state} -o Acquire::Languages=none)
  execute_process(COMMAND ${apt} download ${package} RESULT_VARIABLE failed ${quietly})
  if(failed)
    list(APPEND apt -o Dir::State::Lists=${state}/lists)
    execute_process(COMMAND ${apt} update ${quietly})
    execute_process(COMMAND ${apt} download ${package} RESULT_VARIABLE failed ${quietly})
  endif()
  if(failed)
    file(REMOVE_RECURSE ${folder})
  endif()
endfunction()

# Sets `result` to the include folder, or to nothing if that version or a later one cannot be had.
function(tenure_apt_headers package version result)
  set(${result} "" PARENT_SCOPE)
  set(folder ${PROJECT_BINARY_DIR}/downloads/${package})
  file(GLOB archive ${folder}/*.deb)
  if(NOT archive)
    tenure_apt_download(${package} ${folder})
    file(GLOB archive ${folder}/*.deb)
  endif()
  if(NOT archive MATCHES "_([0-9]+%3a)?([0-9.]+)[^/]*$" OR CMAKE_MATCH_2 VERSION_LESS version)
    return()
  endif()
  execute_process(COMMAND dpkg-deb --extract ${archive} ${folder}/root RESULT_VARIABLE failed)
  if(NOT failed)
    message(STATUS "Using the headers of ${archive}")
    set(${result} ${folder}/root/usr/include PARENT_SCOPE)
  endif()
endfunction()
