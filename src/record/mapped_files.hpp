// Finds the data files that this process has mapped, and how much memory each takes.
//
// A copy-on-write mapping, as of a checkpoint, counts whole: any of its pages may become the
// process's own. Any other counts as far as its pages are resident, so a data set that is larger
// than memory does not. Programs, libraries, devices and Tenure's own memory are left out.
//
// It reads /proc/self, so it sees a mapping whoever made it. Not thread-safe.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <map>
#include <string>

namespace tenure {

class MappedFiles {
 public:
  struct File {
    std::string path;
    std::size_t private_bytes = 0;
    std::size_t resident_bytes = 0;

    std::size_t bytes() const noexcept { return std::max(private_bytes, resident_bytes); }
  };

  using Files = std::map<std::string, File>;  // by device and inode

  // True if `files` may have changed. Unless it is `urgent`, it looks only if the process's totals
  // have moved, and so seldom that this takes a small share of the time.
  bool update(bool urgent);

  const Files& files() const noexcept { return files_; }

 private:
  using Clock = std::chrono::steady_clock;

  // One of the process's totals, and the time that may be spent on following it.
  struct Watch {
    std::size_t seen_bytes = 0;
    Clock::time_point paid_until{};

    bool is_due(std::size_t bytes, Clock::time_point now) const noexcept;
    void pay(std::size_t bytes, Clock::time_point start) noexcept;
  };

  void scan(bool with_residency);

  Files files_;
  Clock::time_point next_look_{};
  Watch addresses_;
  Watch file_pages_;
};

}  // namespace tenure
