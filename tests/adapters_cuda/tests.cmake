find_path(TENURE_CCCL_INCLUDE_DIR cuda/memory_resource HINTS ${TENURE_CUDA_INCLUDE_DIR}
          PATH_SUFFIXES cccl)
if(TENURE_CUDA_INCLUDE_DIR AND TENURE_CCCL_INCLUDE_DIR)
  set_source_files_properties(core/cuda_resource_test.cpp PROPERTIES
    SKIP_UNITY_BUILD_INCLUSION ON
    COMPILE_OPTIONS "-DTENURE_HAS_CCCL;-isystem${TENURE_CCCL_INCLUDE_DIR}")
endif()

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
  set_tests_properties(adapters_cuda.torch PROPERTIES LABELS torch
                       ENVIRONMENT TENURE_BUILD_DIR=${PROJECT_BINARY_DIR})
endif()
