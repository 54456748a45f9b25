#include "pages.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <span>

#include "tenure/size.hpp"

namespace tenure::adapters {
namespace {

// The two ends of the sliding size from which glibc's calloc maps fresh pages.
constexpr std::size_t always_written = 128 * KiB;
constexpr std::size_t never_written = 32 * MiB;

constexpr std::size_t smallest_page = 4 * KiB;

std::size_t page_size() {
  return static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
}

std::span<char> whole_pages(char* begin, std::size_t size) {
  const std::size_t page = page_size();
  const std::size_t head = std::min(size, -reinterpret_cast<std::uintptr_t>(begin) % page);
  return {begin + head, (size - head) / page * page};
}

bool is_zero(const char* begin, std::size_t size) {
  return size == 0 || (*begin == 0 && std::memcmp(begin, begin + 1, size - 1) == 0);
}

void zero_by_discarding(char* begin, std::size_t size) {
  if (::madvise(begin, size, MADV_DONTNEED) != 0) {  // locked pages
    std::memset(begin, 0, size);
  }
}

// A page that has only been read counts as being in memory, but takes none until it is written.
void clear_if_dirty(char* begin, std::size_t size) {
  for (std::size_t done = 0; done < size; done += smallest_page) {
    const std::size_t length = std::min(size - done, smallest_page);
    if (!is_zero(begin + done, length)) {
      std::memset(begin + done, 0, length);
    }
  }
}

void zero_in_place(std::span<char> bytes) {
  std::array<unsigned char, never_written / smallest_page> resident;
  if (::mincore(bytes.data(), bytes.size(), resident.data()) != 0) {
    zero_by_discarding(bytes.data(), bytes.size());
    return;
  }
  const std::size_t page = page_size();
  const std::size_t pages = bytes.size() / page;
  for (std::size_t first = 0, last = 0; first < pages; first = last) {
    const bool present = (resident[first] & 1) != 0;
    while (last < pages && ((resident[last] & 1) != 0) == present) {
      ++last;
    }
    // The others may be in swap.
    (present ? clear_if_dirty : zero_by_discarding)(&bytes[first * page], (last - first) * page);
  }
}

}  // namespace

void discard_pages(char* begin, std::size_t size) {
  if (const std::span<char> pages = whole_pages(begin, size); !pages.empty()) {
    ::madvise(pages.data(), pages.size(), MADV_DONTNEED);
  }
}

void zero_pages(char* begin, std::size_t size, bool reuse) {
  if (size < always_written) {
    clear_if_dirty(begin, size);
    return;
  }
  const std::span<char> pages = whole_pages(begin, size);
  if (reuse && pages.size() < never_written) {
    zero_in_place(pages);
  } else {
    zero_by_discarding(pages.data(), pages.size());
  }
  char* const end = pages.data() + pages.size();
  clear_if_dirty(begin, static_cast<std::size_t>(pages.data() - begin));
  clear_if_dirty(end, static_cast<std::size_t>(begin + size - end));
}

// Steps end where the source's huge pages do, and pieces where the destination's pages do.
void move_pages(char* to, char* from, std::size_t size) {
  const auto until_multiple = [](const char* at, std::size_t unit) {
    return unit - reinterpret_cast<std::uintptr_t>(at) % unit;
  };
  for (std::size_t done = 0; done < size;) {
    const std::size_t start = done;
    const std::size_t end = std::min(size, done + until_multiple(from + done, 2 * MiB));
    while (done < end) {
      const std::size_t length = std::min(end - done, until_multiple(to + done, smallest_page));
      if (is_zero(from + done, length)) {
        clear_if_dirty(to + done, length);
      } else {
        std::memcpy(to + done, from + done, length);
      }
      done += length;
    }
    discard_pages(from + start, end - start);
  }
}

void advise_huge_pages(char* begin, std::size_t size, bool wanted) {
  const std::span<char> pages = whole_pages(begin, size);
  ::madvise(pages.data(), pages.size(), wanted ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

}  // namespace tenure::adapters
