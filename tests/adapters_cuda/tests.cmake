# Python cannot load a library that was built with a sanitizer.
if(TENURE_SANITIZE)
  return()
endif()

tenure_pytest(stand_in.runtime adapters_cuda/test_stand_in_runtime.py)

tenure_torch_cuda_pytest(adapters_cuda.libraries adapters_cuda/libraries TIMEOUT 900 COST 50)
foreach(part adapter ipc)
  tenure_torch_cuda_pytest(adapters_cuda.built_in_numba_${part}
                           adapters_cuda/libraries/test_numba_${part}.py
                           ENVIRONMENT TENURE_TEST_BUILT_IN_NUMBA=1)
endforeach()

tenure_torch_cuda_pytest(adapters_cuda.torch adapters_cuda/pytorch TIMEOUT 900 COST 100)
tenure_torch_cuda_pytest(adapters_cuda.releases adapters_cuda/test_torch_releases.py)
