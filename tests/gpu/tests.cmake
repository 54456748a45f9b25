if(TENURE_SANITIZE) # the interpreter has no sanitizer's runtime
  return()
endif()

tenure_pytest(gpu.parts gpu/test_parts.py)
tenure_torch_pytest(gpu.workloads gpu/with_torch.py)
