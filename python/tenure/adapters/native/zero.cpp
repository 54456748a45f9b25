#include "zero.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "tenure/size.hpp"

namespace tenure::adapters {
namespace {

// The two ends of the sliding size from which glibc's calloc maps fresh pages.
constexpr std::size_t always_written = 128 * KiB;
constexpr std::size_t never_written = 32 * MiB;

constexpr std::size_t smallest_page = 4 * KiB;

void discard(char* begin, std::size_t size) {
  if (::madvise(begin, size, MADV_DONTNEED) != 0) {  // locked pages
    std::memset(begin, 0, size);
  }
}

// A page that has only been read counts as being in memory, but takes none until it is written.
void clear_if_dirty(char* begin, std::size_t size) {
  for (std::size_t done = 0; done < size; done += always_written) {
    char* const piece = begin + done;
    const std::size_t length = std::min(size - done, always_written);
    if (*piece != 0 || std::memcmp(piece, piece + 1, length - 1) != 0) {
      std::memset(piece, 0, length);
    }
  }
}

void zero_pages(char* begin, std::size_t size, std::size_t page) {
  std::array<unsigned char, never_written / smallest_page> resident;
  if (size >= never_written || ::mincore(begin, size, resident.data()) != 0) {
    discard(begin, size);
    return;
  }
  const std::size_t pages = size / page;
  for (std::size_t first = 0, last = 0; first < pages; first = last) {
    const bool present = (resident[first] & 1) != 0;
    while (last < pages && ((resident[last] & 1) != 0) == present) {
      ++last;
    }
    if (present) {
      clear_if_dirty(begin + first * page, (last - first) * page);
    } else {
      discard(begin + first * page, (last - first) * page);  // they may be in swap
    }
  }
}

}  // namespace

void zero_anonymous(char* begin, std::size_t size) {
  if (size < always_written) {
    std::memset(begin, 0, size);
    return;
  }
  const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  const std::size_t head = std::min(size, -reinterpret_cast<std::uintptr_t>(begin) % page);
  const std::size_t tail = (size - head) % page;
  zero_pages(begin + head, size - head - tail, page);
  clear_if_dirty(begin, head);
  clear_if_dirty(begin + size - tail, tail);
}

}  // namespace tenure::adapters
