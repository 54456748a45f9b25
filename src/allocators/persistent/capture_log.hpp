// The slots that the open capture has touched: those it noted, and those that were freed inside it
// and are kept from other streams until it closes. Never allocates. Not thread-safe.
#pragma once

#include <cstddef>
#include <utility>

#include "allocators/persistent/slot.hpp"

namespace tenure::persistent {

class CaptureLog {
 public:
  bool is_open() const noexcept { return open_; }
  bool is_open_on(Stream stream) const noexcept { return open_ && stream == stream_; }
  Stream stream() const noexcept { return stream_; }
  std::size_t noted() const noexcept { return noted_; }

  void open(Stream stream) noexcept {
    open_ = true;
    stream_ = stream;
  }

  void touch(Slot& slot) noexcept {
    if (!std::exchange(slot.touched, true)) {
      slot.next_touched = std::exchange(last_touched_, &slot);
    }
  }

  // Does nothing unless it is open.
  void note(Slot& slot) noexcept {
    if (open_ && !std::exchange(slot.noted, true)) {
      ++noted_;
      touch(slot);
    }
  }

  // Calls `visit(slot, noted)` for each touched slot, the latest first.
  template <typename Visit>
  void close(Visit visit) noexcept {
    open_ = false;
    noted_ = 0;
    while (last_touched_ != nullptr) {
      Slot& slot = *std::exchange(last_touched_, last_touched_->next_touched);
      slot.touched = false;
      visit(slot, std::exchange(slot.noted, false));
    }
  }

 private:
  bool open_ = false;
  Stream stream_;
  std::size_t noted_ = 0;
  Slot* last_touched_ = nullptr;
};

}  // namespace tenure::persistent
