#include "os/uninherited_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <mutex>
#include <set>

#include "base/process_wide.hpp"
#include "os/fork.hpp"
#include "os/lock.hpp"

namespace tenure {
namespace {

struct UninheritedDescriptors final : ForkObserver {
  static UninheritedDescriptors& get() { return ProcessWide<UninheritedDescriptors>::get(); }

  void before_fork() noexcept override {}
  void after_fork_in_parent() noexcept override {}

  void after_fork_in_child() noexcept override {
    for (const int descriptor : open) {
      ::close(descriptor);
    }
    open.clear();
  }

  Lock lock;
  std::set<int> open;
  ForkSubscription subscription{*this};
};

}  // namespace

UninheritedFile::UninheritedFile(int descriptor) : file_(descriptor) {
  if (file_) {
    ::fcntl(descriptor, F_SETFD, FD_CLOEXEC);
    UninheritedDescriptors& all = UninheritedDescriptors::get();
    const std::lock_guard guard(all.lock);
    all.open.insert(descriptor);
  }
}

UninheritedFile::~UninheritedFile() {
  if (file_) {
    UninheritedDescriptors& all = UninheritedDescriptors::get();
    const std::lock_guard guard(all.lock);
    all.open.erase(descriptor());
    file_ = File();
  }
}

}  // namespace tenure
