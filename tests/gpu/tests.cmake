if(TENURE_SANITIZE) # the interpreter has no sanitizer's runtime
  return()
endif()

tenure_pytest(gpu.parts gpu/test_parts.py)

if(TENURE_TORCH_PYTHON)
  add_test(NAME gpu.workloads COMMAND ${TENURE_TORCH_PYTHON} -B -m pytest -q -rs -p no:cacheprovider
                                      ${CMAKE_CURRENT_LIST_DIR}/with_torch.py)
  set_tests_properties(gpu.workloads PROPERTIES LABELS torch
                       ENVIRONMENT TENURE_BUILD_DIR=${PROJECT_BINARY_DIR})
endif()
