// An owned descriptor that no child process keeps: it is closed by fork as well as by exec.
//
// It is for threads that do not fork and for objects that are never destroyed, since its number
// means nothing in a forked child. Different objects may be used on different threads.
#pragma once

#include "os/file.hpp"

namespace tenure {

class UninheritedFile {
 public:
  UninheritedFile() = default;
  explicit UninheritedFile(int descriptor);  // closes it if this throws
  UninheritedFile(UninheritedFile&&) noexcept = default;
  UninheritedFile& operator=(UninheritedFile&&) noexcept = default;
  ~UninheritedFile();

  explicit operator bool() const noexcept { return static_cast<bool>(file_); }
  int descriptor() const noexcept { return file_.descriptor(); }

 private:
  File file_;
};

}  // namespace tenure
