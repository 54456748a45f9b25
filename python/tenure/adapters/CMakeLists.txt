# The adapters' native code, and the Python package as the build tree and an install hold it.
cmake_path(GET CMAKE_CURRENT_SOURCE_DIR PARENT_PATH package)
set(staged ${PROJECT_BINARY_DIR}/python/tenure)

file(GLOB native_sources CONFIGURE_DEPENDS native/*.cpp)
add_library(tenure_adapters MODULE ${native_sources})
target_link_libraries(tenure_adapters PRIVATE tenure Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(tenure_adapters PRIVATE ${PROJECT_SOURCE_DIR}/src) # header-only parts
# Shims link to it by this name, so a cached one serves any copy of the package.
target_link_options(tenure_adapters PRIVATE LINKER:-soname,tenure-adapters.so)
set_target_properties(tenure_adapters PROPERTIES PREFIX "" OUTPUT_NAME tenure-adapters
                      LIBRARY_OUTPUT_DIRECTORY ${staged}/adapters/native)
tenure_warnings(tenure_adapters)
if(TARGET tenure_cli)
  add_dependencies(tenure_cli tenure_adapters)
  file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  target_compile_definitions(tenure_cli
                             PRIVATE TENURE_INSTALLED_PACKAGE="${bin_to_lib}/tenure/python/tenure")
endif()

# Links, so that an edit needs no build.
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${package} ${package}/*.py ${package}/*.pyi
     ${package}/py.typed shims/*.cpp *.h *.hpp)
file(GLOB_RECURSE earlier ${staged}/*)
foreach(link IN LISTS earlier)
  if(NOT EXISTS ${link}) # its file was renamed or removed
    file(REMOVE ${link})
  endif()
endforeach()
foreach(file IN LISTS files)
  cmake_path(GET file PARENT_PATH folder)
  file(MAKE_DIRECTORY ${staged}/${folder})
  file(CREATE_LINK ${package}/${file} ${staged}/${file} SYMBOLIC)
  if(NOT SKBUILD) # which copies the package itself
    install(FILES ${package}/${file}
            DESTINATION ${CMAKE_INSTALL_LIBDIR}/tenure/python/tenure/${folder})
  endif()
endforeach()
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include ${staged}/include SYMBOLIC)

if(SKBUILD)
  set(destination adapters/native)
  set(to_library ../../${CMAKE_INSTALL_LIBDIR})
else()
  set(destination ${CMAKE_INSTALL_LIBDIR}/tenure/python/tenure/adapters/native)
  set(to_library ../../../../..)
endif()
set_target_properties(tenure_adapters PROPERTIES INSTALL_RPATH "$ORIGIN/${to_library}")
install(TARGETS tenure_adapters LIBRARY DESTINATION ${destination})
