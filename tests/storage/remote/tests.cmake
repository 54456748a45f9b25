set(TENURE_NIXL ${PROJECT_SOURCE_DIR}/build/nixl
    CACHE PATH "The folder that NIXL's wheel is installed in; its tests are skipped without")

if(TARGET tenure_ucx)
  add_dependencies(tenure_tests tenure_ucx)
  target_compile_definitions(tenure_tests PRIVATE TENURE_HAS_UCX)
endif()
if(TENURE_SANITIZE) # the interpreter has no sanitizer's runtime
  return()
endif()

tenure_pytest(remote.ucx storage/remote/test_ucx.py)
set_tests_properties(remote.ucx PROPERTIES LABELS ucx)

tenure_pytest(remote.nixl storage/remote/test_nixl.py)
set_tests_properties(remote.nixl PROPERTIES LABELS nixl)
set_property(TEST remote.nixl APPEND PROPERTY ENVIRONMENT TENURE_TEST_NIXL=${TENURE_NIXL})

tenure_pytest(remote.interrupts storage/remote/test_interrupts.py)
set_tests_properties(remote.interrupts PROPERTIES LABELS ucx)
set_property(TEST remote.interrupts APPEND PROPERTY ENVIRONMENT TENURE_TEST_NIXL=${TENURE_NIXL})
