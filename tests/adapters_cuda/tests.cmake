# Python cannot load a library that was built with a sanitizer.
if(TENURE_SANITIZE)
  return()
endif()

tenure_pytest(adapters_cuda.cupy adapters_cuda/test_cupy_adapter.py)
tenure_pytest(adapters_cuda.rmm adapters_cuda/test_rmm_adapter.py)

if(TENURE_TORCH_PYTHON)
  add_test(NAME adapters_cuda.torch
           COMMAND ${TENURE_TORCH_PYTHON} -B -m pytest -q -rs -p no:cacheprovider
                   ${CMAKE_CURRENT_LIST_DIR}/pytorch)
  set_tests_properties(adapters_cuda.torch PROPERTIES LABELS torch TIMEOUT 900
                       ENVIRONMENT TENURE_BUILD_DIR=${PROJECT_BINARY_DIR})
endif()
