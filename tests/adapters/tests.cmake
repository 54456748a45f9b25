# Python cannot load a library that was built with a sanitizer.
if(TENURE_SANITIZE)
  return()
endif()

tenure_pytest(adapters.command adapters/test_command.py)
tenure_pytest(adapters.startup adapters/test_startup.py)
tenure_pytest(adapters.specs adapters/test_run_specs.py)
tenure_pytest(adapters.limit adapters/test_run_limit.py)
tenure_pytest(adapters.overflow adapters/test_run_overflow.py)
tenure_pytest(adapters.numpy adapters/test_numpy_adapter.py)
tenure_pytest(adapters.recording adapters/test_run_recording.py)
tenure_pytest(adapters.shim adapters/test_shim.py)
set_tests_properties(adapters.limit adapters.overflow adapters.recording PROPERTIES LABELS slow)

# The first three need no PyTorch, but are as slow as those that do.
tenure_pytest(adapters.default_limit adapters/test_default_limit.py)
tenure_pytest(adapters.host_memory adapters/test_host_memory.py -k "not test_torch")
tenure_pytest(adapters.numpy_suite adapters/test_numpy_suite.py)
tenure_pytest(adapters.torch adapters/test_torch_adapter.py)
tenure_pytest(adapters.torch_memory adapters/test_host_memory.py -k test_torch)
tenure_pytest(adapters.training adapters/test_training.py)
set_tests_properties(adapters.host_memory adapters.numpy_suite adapters.torch adapters.torch_memory
                     adapters.training adapters.default_limit
                     PROPERTIES LABELS torch COST 100 TIMEOUT 900)
set_property(TEST adapters.torch adapters.torch_memory adapters.training APPEND
             PROPERTY ENVIRONMENT TENURE_TORCH_PYTHON=${TENURE_TORCH_PYTHON})

tenure_pytest(adapters.installed adapters/test_installed.py)
set_tests_properties(adapters.installed PROPERTIES LABELS install)
