"""PyTorch's CUDA build, over the stand-in. It is imported once, and each test runs in a child."""

import gpu_driver

gpu_driver.load_runtime()
