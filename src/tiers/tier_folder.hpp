// The folder of a disk tier, held against every other opener in this process or another.
//
// The hold ends with the object or with its process, however that dies, and whether or not children
// that it forked live on.
#pragma once

#include <optional>
#include <string>

#include "os/file.hpp"
#include "os/mapping.hpp"

namespace tenure {

class TierFolder {
 public:
  // Makes it if it is missing. Throws `invalid_configuration` if it is held, or holds other things.
  explicit TierFolder(std::string path);

  const std::string& path() const noexcept { return path_; }
  const File& file() const noexcept { return file_; }

  // Makes the names of its files durable.
  void sync() const;

  // "the disk tier in 'path' <reason>"
  Error refusal(const std::string& reason) const;

 private:
  void refuse_other_contents() const;
  void lock();

  std::string path_;
  File file_;
  File locked_;
  std::optional<Mapping> lock_keeper_;
};

}  // namespace tenure
