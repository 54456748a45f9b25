tenure_pytest(trace.formats trace/test_formats.py)
tenure_pytest(trace.limits trace/test_limits.py)
tenure_pytest(trace.export trace/test_export.py)

# These run only the command's readers, which the tests above run under the sanitizers.
if(NOT TENURE_SANITIZE)
  tenure_pytest(trace.public_files trace/test_public_files.py)
  set_tests_properties(trace.public_files PROPERTIES LABELS slow)
  tenure_pytest(trace.torch trace/test_with_torch.py)
  set_tests_properties(trace.torch PROPERTIES LABELS torch)
  set_property(TEST trace.torch APPEND PROPERTY ENVIRONMENT TENURE_TORCH_PYTHON=${TENURE_TORCH_PYTHON})
endif()
