#include "os/mapping.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>

#include "base/arithmetic.hpp"

namespace tenure {
namespace {

// EAGAIN is the limit on locked memory, in a process that has called mlockall.
bool succeeded(bool result, const char* call) {
  if (!result && errno != ENOMEM && errno != EAGAIN) {
    const int error_number = errno;
    throw system_error(ErrorCode::allocation_failed, call, error_number);
  }
  return result;
}

}  // namespace

std::size_t system_page_size() noexcept {
  return static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
}

std::pair<std::size_t, std::size_t> whole_system_pages(std::size_t offset,
                                                       std::size_t size) noexcept {
  const std::size_t first = align_up(offset, system_page_size());
  return {first, saturating_subtract(align_down(offset + size, system_page_size()), first)};
}

std::optional<Mapping> Mapping::try_reserve(std::size_t size, std::size_t alignment) {
  const std::size_t padded = saturating_add(size, alignment - system_page_size());
  void* start = ::mmap(nullptr, padded, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  // Valgrind and some emulators answer an oversized request with EINVAL.
  if (start == MAP_FAILED && (errno == EINVAL || !succeeded(false, "mmap"))) {
    return std::nullopt;
  }
  const auto first = reinterpret_cast<Address>(start);
  const Address aligned = align_up(first, alignment);
  const Mapping unused_front(first, aligned - first);
  const Mapping unused_back(aligned + size, first + padded - (aligned + size));
  return Mapping(aligned, size);
}

std::optional<Mapping> Mapping::try_reserve_at(Address address, std::size_t size) {
  void* const start =
      ::mmap(reinterpret_cast<void*>(address), size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    return std::nullopt;
  }
  Mapping mapping(reinterpret_cast<Address>(start), size);
  return mapping.address() == address ? std::optional(std::move(mapping)) : std::nullopt;
}

// Unmapping fails if it would take the process past its limit on mappings. The pages can still go.
Mapping::~Mapping() {
  if (size_ != 0 && ::munmap(at(0), size_) != 0) {
    discard(0, size_);
  }
}

void Mapping::prefer_huge_pages(bool wanted) const noexcept {
  ::madvise(at(0), size_, wanted ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

void Mapping::prefer_huge_pages(std::size_t offset, std::size_t size) const noexcept {
  ::madvise(at(offset), size, MADV_HUGEPAGE);
}

void Mapping::collapse(std::size_t offset, std::size_t size) const noexcept {
  constexpr int collapse_advice = 25;  // MADV_COLLAPSE, which older headers lack
  for (std::size_t done = 0; done < size; done += huge_page_size) {  // it stops at an untouched one
    ::madvise(at(offset + done), huge_page_size, collapse_advice);
  }
}

bool Mapping::try_move_huge_page(std::size_t offset, std::size_t to) const noexcept {
  constexpr int keep_source_mapped = 4;  // MREMAP_DONTUNMAP, which older headers lack
  // A page that spans two mappings is refused only after the target has been unmapped.
  if (::mremap(at(offset), huge_page_size, huge_page_size,
               MREMAP_MAYMOVE | MREMAP_FIXED | keep_source_mapped, at(to)) != MAP_FAILED ||
      errno == EINVAL) {
    return true;
  }
  return ::mmap(at(to), huge_page_size, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0) != MAP_FAILED;
}

void Mapping::keep_from_children() const noexcept {
  ::madvise(at(0), size_, MADV_DONTFORK);
}

void Mapping::wipe_in_children(bool wanted) const noexcept {
  ::madvise(at(0), size_, wanted ? MADV_WIPEONFORK : MADV_KEEPONFORK);
}

bool Mapping::try_allow_access(std::size_t offset, std::size_t size) const {
  return succeeded(::mprotect(at(offset), size, PROT_READ | PROT_WRITE) == 0, "mprotect");
}

void Mapping::deny_access(std::size_t offset, std::size_t size) const noexcept {
  ::mprotect(at(offset), size, PROT_NONE);
}

void Mapping::populate(std::size_t offset, std::size_t size) const noexcept {
  constexpr int populate_write = 23;  // older C libraries lack its name
  ::madvise(at(offset), size, populate_write);
}

// The plain call refuses pages that the program has locked, as mlockall does with all.
void Mapping::discard(std::size_t offset, std::size_t size) const noexcept {
  constexpr int dont_need_locked = 24;  // from Linux 5.18, and it leaves the range locked
  if (::madvise(at(offset), size, MADV_DONTNEED) != 0 &&
      ::madvise(at(offset), size, dont_need_locked) != 0) {
    ::munlock(at(offset), size);
    ::madvise(at(offset), size, MADV_DONTNEED);
  }
}

bool Mapping::try_map_shared(std::size_t offset, std::size_t size, const File& file,
                             std::size_t file_offset) const {
  return succeeded(try_map(offset, size, file.descriptor(), file_offset, Sharing::shared), "mmap");
}

bool Mapping::try_map(std::size_t offset, std::size_t size, int descriptor, std::size_t file_offset,
                      Sharing sharing) const noexcept {
  const int flags = sharing == Sharing::shared ? MAP_SHARED : MAP_PRIVATE | MAP_NORESERVE;
  return ::mmap(at(offset), size, PROT_READ | PROT_WRITE, flags | MAP_FIXED, descriptor,
                static_cast<off_t>(file_offset)) != MAP_FAILED;
}

}  // namespace tenure
