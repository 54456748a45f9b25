#include "server/shared_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arithmetic.hpp"
#include "os/mapping.hpp"
#include "os/memory.hpp"

namespace tenure::server {
namespace {

UninheritedFile create_sealed_file(std::size_t size) {
  const std::string action = "cannot create " + format_size(size) + " of shared memory";
  rlimit limit{};
  if (::getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
    throw system_error(ErrorCode::allocation_failed, action, EFBIG);  // before SIGXFSZ says so
  }
  UninheritedFile file(::memfd_create("tenure-server", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || ::fchmod(file.descriptor(), S_IRUSR | S_IWUSR) != 0 ||
      ::ftruncate(file.descriptor(), static_cast<off_t>(size)) != 0 ||
      ::fcntl(file.descriptor(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    throw system_error(ErrorCode::allocation_failed, action, errno);
  }
  return file;
}

}  // namespace

SharedMemory::SharedMemory()
    : Source({.place = {Kind::shm}, .demand_paged = true}, machine_memory()) {}

std::optional<Storage> SharedMemory::try_allocate(std::size_t size) {
  if (file_ || size > meter().capacity()) {
    return std::nullopt;
  }
  if (size == 0) {
    throw Error(ErrorCode::invalid_configuration, "a server's tier in memory needs a size above 0");
  }
  file_ = create_sealed_file(size);
  prepared_ = std::vector<std::atomic<bool>>(size / huge_page_size);
  Storage storage = map_shared_memory(file_);
  all_ = storage.view();
  return storage;
}

void SharedMemory::prepare(std::size_t offset, std::size_t size) noexcept {
  const Mapping mapping = Mapping::unowned(all_.address());
  const std::size_t end = std::min(divide_up(offset + size, huge_page_size), prepared_.size());
  for (std::size_t page = offset / huge_page_size; page < end; ++page) {
    if (!prepared_[page].exchange(true, std::memory_order_relaxed)) {
      mapping.populate(page * huge_page_size, system_page_size());  // an empty one is passed over
      mapping.collapse(page * huge_page_size, huge_page_size);
    }
  }
}

Storage map_shared_memory(const UninheritedFile& file) {
  struct stat status {};
  const int seals = ::fcntl(file.descriptor(), F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || ::fstat(file.descriptor(), &status) != 0 ||
      status.st_size <= 0) {
    throw Error(ErrorCode::transport, "the server's memory is not a sealed file");
  }
  const auto size = static_cast<std::size_t>(status.st_size);
  const std::size_t mapped = align_up(size, system_page_size());
  std::optional<Mapping> mapping = Mapping::try_reserve(mapped, huge_page_size);
  if (!mapping || !mapping->try_map(0, mapped, file.descriptor(), 0, Mapping::Sharing::shared)) {
    throw OutOfMemory(ErrorCode::out_of_memory,
                      "cannot map the server's " + format_size(size) + " of shared memory");
  }
  mapping->prefer_huge_pages();
  const Region region{{Kind::shm}, mapping->address(), size};
  return {region, std::make_shared<Mapping>(std::move(*mapping))};
}

}  // namespace tenure::server
