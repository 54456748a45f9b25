# Lays out the Python package in the build tree and in an install. Besides python/tenure it holds
# the shims' sources, which are compiled against the user's PyTorch on first use.
set(staged ${PROJECT_BINARY_DIR}/python/tenure)
set(installed ${CMAKE_INSTALL_LIBDIR}/tenure/python/tenure)
if(SKBUILD) # the prefix is the package's own folder
  set(installed .)
endif()

if(TARGET tenure_cli)
  file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  target_compile_definitions(tenure_cli
                             PRIVATE TENURE_INSTALLED_PACKAGE="${bin_to_lib}/tenure/python/tenure")
endif()

file(GLOB_RECURSE earlier ${staged}/*)
foreach(link IN LISTS earlier)
  if(NOT EXISTS ${link}) # its file was renamed or removed
    file(REMOVE ${link})
  endif()
endforeach()

# Adds the files under `root` that match the patterns. The build tree gets links to them, so that an
# edit needs no build.
function(tenure_add_to_package root)
  list(TRANSFORM ARGN PREPEND ${root}/ OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${root} ${patterns})
  foreach(file IN LISTS files)
    cmake_path(GET file PARENT_PATH folder)
    file(MAKE_DIRECTORY ${staged}/${folder})
    file(CREATE_LINK ${root}/${file} ${staged}/${file} SYMBOLIC)
    install(FILES ${root}/${file} DESTINATION ${installed}/${folder})
  endforeach()
endfunction()

tenure_add_to_package(${PROJECT_SOURCE_DIR}/python/tenure *.py *.pyi py.typed)
tenure_add_to_package(${PROJECT_SOURCE_DIR}/src adapters/*api.hpp adapters/shims/*)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include ${staged}/include SYMBOLIC)
