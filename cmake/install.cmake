include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tenure)

if(SKBUILD) # a wheel cannot hold links, and would get a copy of the library for each
  set_target_properties(tenure PROPERTIES VERSION ${PROJECT_VERSION_MAJOR})
  set(links NAMELINK_SKIP)
endif()
install(TARGETS tenure EXPORT tenure LIBRARY ${links})
if(TARGET tenure_uring)
  install(TARGETS tenure_uring LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
if(TARGET tenure_curl)
  install(TARGETS tenure_curl LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
if(TARGET tenure_ucx)
  install(TARGETS tenure_ucx LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
install(DIRECTORY include/tenure TYPE INCLUDE)
install(EXPORT tenure NAMESPACE tenure:: FILE tenure-config.cmake DESTINATION ${package_dir})
write_basic_package_version_file(tenure-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tenure-config-version.cmake DESTINATION ${package_dir})

if(NOT SKBUILD) # its paths are relative, so that the prefix can be chosen at install time, or moved
  file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(${CMAKE_CURRENT_LIST_DIR}/tenure.pc.in tenure.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/tenure.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endif()

if(TARGET tenure_cli)
  file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  # fmt or zlib may have come from outside the loader's path, as from a conda environment.
  set_target_properties(tenure_cli PROPERTIES INSTALL_RPATH "$ORIGIN/${bin_to_lib}"
                                              INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS tenure_cli)
endif()
