// What the hooks in torch_cuda.cpp need from the installed PyTorch. shims/torch_cuda.cpp has it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "export.hpp"

namespace tenure::adapters {

struct TorchCudaShim {
  // Throws c10::OutOfMemoryError or c10::Error.
  void (*fail)(const char* message, bool out_of_memory);

  // Whether the stream is from PyTorch's own pool, whose streams are never destroyed.
  bool (*owns_stream)(int device, void* stream);

  bool (*profiling)();

  // A null pointer is a refused request, and a negative size a free.
  void (*report)(int device, void* pointer, std::int64_t size, std::size_t allocated,
                 std::size_t reserved);
};

TENURE_ADAPTERS_API void* tenure_torch_cuda_allocate(std::size_t size, int index, void* stream);
TENURE_ADAPTERS_API void tenure_torch_cuda_free(void* pointer, std::size_t size, int index,
                                                void* stream);

}  // namespace tenure::adapters
