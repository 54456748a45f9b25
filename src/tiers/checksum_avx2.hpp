// The same values as `checksum`, up to three times as fast. Only for a processor that has AVX2.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tenure {

std::uint64_t checksum_avx2(const void* bytes, std::size_t size, std::uint64_t seed) noexcept;

}  // namespace tenure
