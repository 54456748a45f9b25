# Python cannot load a library that was built with a sanitizer.
if(TENURE_SANITIZE)
  return()
endif()

tenure_pytest(adapters_cuda.cupy adapters_cuda/test_cupy_adapter.py)
tenure_pytest(adapters_cuda.rmm adapters_cuda/test_rmm_adapter.py)
tenure_pytest(stand_in.runtime adapters_cuda/test_stand_in_runtime.py)
tenure_pytest(adapters_cuda.offload adapters_cuda/test_run_on_gpu.py)

tenure_torch_cuda_pytest(adapters_cuda.torch adapters_cuda/pytorch TIMEOUT 900)
