#include "record/children.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <new>

namespace tenure {

struct Children::Shared {
  struct Child {
    std::atomic<pid_t> process{0};
    std::atomic<std::size_t> peak_bytes{0};
  };

  std::atomic<std::size_t> peak_bytes{0};
  std::array<Child, 1024> children;  // by process id; of two that meet in one, the later counts
};

Children::Children() noexcept {
  void* memory =
      ::mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory != MAP_FAILED) {
    shared_ = new (memory) Shared;
  }
}

Children::~Children() {
  if (shared_ != nullptr) {
    ::munmap(shared_, sizeof(Shared));
  }
}

void Children::report(std::size_t live_bytes) noexcept {
  if (shared_ == nullptr) {
    return;
  }
  const pid_t process = ::getpid();
  Shared::Child& own =
      shared_->children[static_cast<std::size_t>(process) % shared_->children.size()];
  if (own.process == process && own.peak_bytes >= live_bytes) {
    return;
  }
  own.peak_bytes = live_bytes;
  own.process = process;
  std::size_t sum = 0;
  for (Shared::Child& child : shared_->children) {
    if (pid_t other = child.process; other != 0 && ::kill(other, 0) == 0) {
      sum += child.peak_bytes;
    } else if (other != 0) {
      child.process.compare_exchange_strong(other, 0);
    }
  }
  for (std::size_t peak = shared_->peak_bytes;
       peak < sum && !shared_->peak_bytes.compare_exchange_weak(peak, sum);) {
  }
}

std::size_t Children::peak_bytes() const noexcept {
  return shared_ != nullptr ? shared_->peak_bytes.load() : 0;
}

}  // namespace tenure
