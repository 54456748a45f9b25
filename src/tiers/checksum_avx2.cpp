// XXH3 again, compiled for AVX2. It includes nothing with inline functions that the linker could
// share with code that runs on any processor.
#include "tiers/checksum_avx2.hpp"

#ifdef TENURE_AVX2_CHECKSUM
#define XXH_INLINE_ALL
#include <xxhash.h>

std::uint64_t tenure::checksum_avx2(const void* bytes, std::size_t size,
                                    std::uint64_t seed) noexcept {
  return XXH3_64bits_withSeed(bytes, size, seed);
}
#endif
