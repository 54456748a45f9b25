// Kernels that write a pattern and count the words that differ from it.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace tenure::test {

void write_pattern(void* memory, std::size_t size, std::uint32_t seed, cudaStream_t stream);

// Keeps the stream busy for about a millisecond, so that the host runs ahead of it.
void delay(cudaStream_t stream);

// Adds to `*count`, which the device must be able to address.
void count_differences(const void* memory, std::size_t size, std::uint32_t seed, unsigned* count,
                       cudaStream_t stream);

}  // namespace tenure::test
