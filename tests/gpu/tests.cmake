if(TENURE_SANITIZE) # the interpreter has no sanitizer's runtime
  return()
endif()

tenure_pytest(gpu.parts gpu/test_parts.py)
set_tests_properties(gpu.parts PROPERTIES LABELS slow)
tenure_torch_pytest(gpu.workloads gpu/with_torch.py COST 60)
tenure_torch_cuda_pytest(gpu.over_stand_in gpu/over_stand_in.py TIMEOUT 900 COST 80)
