#include "tiers/tier_folder.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <filesystem>
#include <mutex>
#include <set>
#include <utility>

#include "os/lock.hpp"
#include "storage/file/regular_file.hpp"
#include "tiers/disk_format.hpp"

namespace tenure {
namespace {

struct LockedFiles {
  Lock lock;  // which fork waits for
  std::set<File*> all;
};

LockedFiles& locked_files = *new LockedFiles;

void close_inherited_locks() {
  for (File* file : locked_files.all) {
    *file = File();
  }
}

[[maybe_unused]] const int lock_closer = ::pthread_atfork(nullptr, nullptr, close_inherited_locks);

void sync_names(const File& folder, const std::string& path) {
  const int error = error_of([&] { return ::fsync(folder.descriptor()); });
  if (error != 0 && error != EINVAL && error != EROFS) {  // some file systems cannot, and need not
    throw path_error("flush", path, error);
  }
}

// 0 if it is not the name of a subfolder.
std::size_t subfolder_size(const std::string& name) {
  std::size_t size = 0;
  std::from_chars(name.data() + (name.find('-') + 1), name.data() + name.size(), size);
  return name == disk_subfolder_prefix + std::to_string(size) ? size : 0;
}

}  // namespace

TierFolder::LockedFile::LockedFile() {
  const std::lock_guard guard(locked_files.lock);
  locked_files.all.insert(&file);
}

TierFolder::LockedFile::~LockedFile() {
  const std::lock_guard guard(locked_files.lock);
  if (file) {
    ::flock(file.descriptor(), LOCK_UN);  // a child may not have got as far as closing it
  }
  locked_files.all.erase(&file);
}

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

// Any folder above may be new too, made by this process or by one that was killed.
void TierFolder::sync() const {
  sync_names(file_, path_);
  std::error_code problem;
  for (auto at = std::filesystem::canonical(path_, problem); at.has_relative_path();) {
    at = at.parent_path();
    if (const File above = open_at(AT_FDCWD, at.c_str(), O_RDONLY | O_DIRECTORY)) {
      sync_names(above, at);
    }
  }
}

Error TierFolder::refusal(const std::string& reason) const {
  return {ErrorCode::invalid_configuration, "the disk tier in " + quote_path(path_) + " " + reason};
}

std::vector<std::string> TierFolder::names() const {
  std::vector<std::string> found;
  std::error_code problem;
  for (std::filesystem::directory_iterator at(path_, problem), end; at != end;
       at.increment(problem)) {
    found.push_back(at->path().filename());
  }
  if (problem) {
    throw path_error("list", path_, problem.value());
  }
  return found;
}

std::set<std::size_t> TierFolder::subfolder_sizes() const {
  std::set<std::size_t> sizes;
  for (const std::string& name : names()) {
    sizes.insert(subfolder_size(name));
  }
  sizes.erase(0);
  return sizes;
}

void TierFolder::refuse_other_contents() const {
  std::string other;
  for (const std::string& name : names()) {
    if (name == disk_index_name || name == disk_data_name) {
      return;
    }
    if (name != "lost+found" && !name.starts_with('.') && subfolder_size(name) == 0) {
      other = name;
    }
  }
  if (!other.empty()) {
    throw Error(ErrorCode::invalid_configuration,
                quote_path(path_) + " holds something else, such as " + quote_path(other) +
                    "; give the disk tier a new or empty folder");
  }
}

void TierFolder::lock() {
  const std::string path = path_ + "/" + disk_data_name;
  std::unique_lock guard(locked_files.lock);  // or a fork could give a child a copy that it keeps
  locked_.file = open_at(file_.descriptor(), disk_data_name, O_RDWR | O_CREAT | O_NOFOLLOW, 0600);
  guard.unlock();
  if (!locked_.file) {
    throw path_error("open", path, errno);
  }
  const int descriptor = locked_.file.descriptor();
  const int error = error_of([&] { return ::flock(descriptor, LOCK_EX | LOCK_NB); });
  if (error == EWOULDBLOCK) {
    throw refusal("is in use by another store, in this process or another");
  }
  if (error != 0) {
    throw path_error("lock", path, error);
  }
}

}  // namespace tenure
