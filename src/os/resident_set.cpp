#include "os/resident_set.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <mutex>

#include "os/background.hpp"
#include "os/mapping.hpp"

namespace tenure {

ResidentSet::~ResidentSet() {
  const File closed(has_file() ? descriptor_ : -1);
}

bool ResidentSet::has_file() const noexcept {
  struct stat status {};
  return descriptor_ >= 0 && ::fstat(descriptor_, &status) == 0 && status.st_dev == device_ &&
         status.st_ino == inode_;
}

bool ResidentSet::try_open() noexcept {
  const File parents(has_file() ? descriptor_ : -1);
  descriptor_ = -1;
  File file(::open("/proc/self/statm", O_RDONLY | O_CLOEXEC));
  struct stat status {};
  if (!file || ::fstat(file.descriptor(), &status) != 0) {
    return false;
  }
  descriptor_ = file.release();
  device_ = status.st_dev;
  inode_ = status.st_ino;
  fork_depth_ = fork_depth();
  return true;
}

std::size_t ResidentSet::bytes() noexcept {
  const std::lock_guard guard(lock_);
  const bool open = fork_depth_ == fork_depth() && has_file();
  if (!open && (BackgroundTask::on_its_thread() || !try_open())) {
    return 0;
  }
  std::array<char, 128> text{};  // the pages that are mapped, those that are resident, and more
  const ssize_t size = ::pread(descriptor_, text.data(), text.size(), 0);
  char* const end = text.data() + std::max<ssize_t>(size, 0);
  const char* const space = std::find(text.data(), end, ' ');
  std::size_t pages = 0;
  std::from_chars(std::min<const char*>(space + 1, end), end, pages);
  return pages * system_page_size();
}

}  // namespace tenure
