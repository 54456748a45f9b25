if(TENURE_SANITIZE) # the interpreter has no sanitizer's runtime
  return()
endif()

tenure_pytest(python.api python)
tenure_pytest(python.pip python/with_pip.py)
set_tests_properties(python.pip PROPERTIES LABELS install TIMEOUT 900 COST 100)

tenure_torch_pytest(python.torch python/with_torch.py)
if(TEST python.torch)
  set_property(TEST python.torch APPEND PROPERTY ENVIRONMENT TENURE_NANOBIND=${nanobind_DIR}/..)
endif()
