// The folder of a disk tier, locked against every other store in this process or another.
//
// The hold ends with the object or with its process, however that dies, and whether or not children
// that it forked live on.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "os/file.hpp"

namespace tenure {

class TierFolder {
 public:
  // Makes it if it is missing. Throws `invalid_configuration` if it is held, or holds other things.
  explicit TierFolder(std::string path);

  const std::string& path() const noexcept { return path_; }
  const File& file() const noexcept { return file_; }

  // The block sizes that have a subfolder.
  std::set<std::size_t> subfolder_sizes() const;

  // Makes its own name durable, and those of its files.
  void sync() const;

  // "the disk tier in 'path' <reason>"
  Error refusal(const std::string& reason) const;

 private:
  // A lock lasts while any copy of its descriptor does, so a forked child closes its copy at once.
  // A mapping would keep the lock from children too, but on overlayfs it does not keep the lock.
  struct LockedFile {
    LockedFile();
    LockedFile(const LockedFile&) = delete;
    LockedFile& operator=(const LockedFile&) = delete;
    ~LockedFile();

    File file;
  };

  std::vector<std::string> names() const;
  void refuse_other_contents() const;
  void lock();

  std::string path_;
  File file_;
  LockedFile locked_;
};

}  // namespace tenure
