if(TENURE_SANITIZE) # the interpreter has no sanitizer's runtime
  return()
endif()

tenure_pytest(python.api python)
tenure_pytest(python.pip python/with_pip.py)
set_tests_properties(python.pip PROPERTIES LABELS install TIMEOUT 900 COST 100)

if(TENURE_TORCH_PYTHON)
  add_test(NAME python.torch COMMAND ${TENURE_TORCH_PYTHON} -B -m pytest -q -rs -p no:cacheprovider
                                     ${CMAKE_CURRENT_LIST_DIR}/with_torch.py)
  set_tests_properties(python.torch PROPERTIES LABELS torch ENVIRONMENT
    "TENURE_BUILD_DIR=${PROJECT_BINARY_DIR};TENURE_NANOBIND=${nanobind_DIR}/..")
endif()
