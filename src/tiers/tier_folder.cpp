#include "tiers/tier_folder.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <utility>

#include "storage/file/regular_file.hpp"
#include "tiers/disk_format.hpp"

namespace tenure {

TierFolder::TierFolder(std::string path) : path_(std::move(path)) {
  std::error_code problem;
  std::filesystem::create_directories(checked_path(path_), problem);
  file_ = open_at(AT_FDCWD, path_.c_str(), O_RDONLY | O_DIRECTORY);
  if (!file_) {
    const int error = problem && errno == ENOENT ? problem.value() : errno;
    throw system_error(ErrorCode::invalid_configuration,
                       "cannot keep a disk tier in " + quote_path(path_), error);
  }
  refuse_other_contents();
  lock();
}

void TierFolder::sync() const {
  const int error = error_of([&] { return ::fsync(file_.descriptor()); });
  if (error != 0 && error != EINVAL) {  // some file systems cannot, and need not
    throw path_error("flush", path_, error);
  }
}

Error TierFolder::refusal(const std::string& reason) const {
  return {ErrorCode::invalid_configuration, "the disk tier in " + quote_path(path_) + " " + reason};
}

void TierFolder::refuse_other_contents() const {
  std::string other;
  std::error_code problem;
  for (std::filesystem::directory_iterator at(path_, problem), end; at != end;
       at.increment(problem)) {
    const std::string name = at->path().filename();
    if (name == disk_index_name || name == disk_data_name) {
      return;
    }
    if (name != "lost+found" && !name.starts_with('.')) {
      other = name;
    }
  }
  if (problem) {
    throw path_error("list", path_, problem.value());
  }
  if (!other.empty()) {
    throw Error(ErrorCode::invalid_configuration,
                quote_path(path_) + " holds something else, such as " + quote_path(other) +
                    "; give the disk tier a new or empty folder");
  }
}

// A lock lasts as long as anything refers to the open file. A descriptor would be copied into
// forked children, such as a data loader's, so the one reference that is kept is a mapping they do
// not get.
void TierFolder::lock() {
  const std::string path = path_ + "/" + disk_data_name;
  locked_ = open_at(file_.descriptor(), disk_data_name, O_RDWR | O_CREAT | O_NOFOLLOW, 0600);
  if (!locked_) {
    throw path_error("open", path, errno);
  }
  const int error = error_of([&] { return ::flock(locked_.descriptor(), LOCK_EX | LOCK_NB); });
  if (error == EWOULDBLOCK) {
    throw refusal("is in use by another store, in this process or another");
  }
  if (error != 0) {
    throw path_error("lock", path, error);
  }
  const std::size_t page = system_page_size();
  void* const mapped = ::mmap(nullptr, page, PROT_NONE, MAP_PRIVATE, locked_.descriptor(), 0);
  if (mapped != MAP_FAILED) {
    lock_keeper_.emplace(reinterpret_cast<Address>(mapped), page).keep_from_children();
    locked_ = File();
  }
}

}  // namespace tenure
