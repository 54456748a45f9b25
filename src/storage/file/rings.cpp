#include "storage/file/rings.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <system_error>
#include <thread>
#include <vector>

#include "os/module.hpp"
#include "storage/file/per_process.hpp"
#include "tenure/file.hpp"

namespace tenure {
namespace {

constexpr unsigned ring_depth = 32;

const tenure_uring_calls* load_module(std::string& reason) {
  return static_cast<const tenure_uring_calls*>(
      try_load_module("libtenure_uring.so", TENURE_URING_SYMBOL, reason));
}

// One transfer on one ring. Pieces start in order, so those before `started_` are accounted for.
class Flight {
 public:
  Flight(const tenure_uring_calls& calls, io_uring* ring, const FileTransfer& transfer) noexcept
      : calls_(calls), ring_(ring), transfer_(transfer) {}

  int run() noexcept {
    while (sound_ && error_ == 0 && started_ < transfer_.size) {
      if (in_flight_ == ring_depth) {
        finish_one();
      } else {
        start_one();
      }
    }
    while (in_flight_ != 0) {
      finish_one();
    }
    return error_ != 0 ? error_ : run_blocking(transfer_.part(started_, transfer_.size - started_));
  }

  // If not, the ring may still hold a request that must never start.
  bool ring_is_sound() const noexcept { return sound_; }

 private:
  FileTransfer piece_at(std::size_t start) const noexcept {
    const std::size_t most = std::max(Rings::piece_size, transfer_.alignment);
    return transfer_.part(start, std::min(most, transfer_.size - start));
  }

  // Submitted singly, so that the disk works on one piece while the next one's pages are pinned.
  void start_one() noexcept {
    const FileTransfer piece = piece_at(started_);
    calls_.queue(ring_, piece.write, piece.file, piece.bytes, static_cast<unsigned>(piece.size),
                 piece.offset, started_);
    sound_ = calls_.submit(ring_) == 1;
    if (sound_) {
      started_ += piece.size;
      ++in_flight_;
    }
  }

  // The kernel may use the caller's bytes until it answers, so there is no giving up. Answers
  // arrive even if the call that waits for them is refused.
  void finish_one() noexcept {
    std::uint64_t start = 0;
    int result = 0;
    while (const int status = calls_.reap(ring_, can_wait_, &start, &result)) {
      if (status != -EINTR) {
        can_wait_ = false;
        std::this_thread::sleep_for(std::chrono::microseconds(50));
      }
    }
    --in_flight_;
    const FileTransfer piece = piece_at(start);
    if (error_ == 0 && result != static_cast<int>(piece.size)) {
      error_ = run_blocking(piece);
    }
  }

  const tenure_uring_calls& calls_;
  io_uring* ring_;
  FileTransfer transfer_;
  std::size_t started_ = 0;
  unsigned in_flight_ = 0;
  int error_ = 0;
  bool sound_ = true;
  bool can_wait_ = true;
};

const char* advice_for(int error_number) noexcept {
  switch (error_number) {
    case EPERM:
    case EACCES:
      return "; allow it in the container's seccomp profile and in kernel.io_uring_disabled";
    case ENOSYS:
    case EOPNOTSUPP:
      return "; it needs Linux 5.6 or later, and a sandbox that allows it";
    case ENOMEM:
      return "; raise the limit on locked memory (ulimit -l)";
    default:
      return "";
  }
}

}  // namespace

Rings& Rings::instance() {
  return per_process<Rings>();
}

Rings::Rings() {
  if (const tenure_uring_calls* calls = load_module(load_problem_)) {
    calls_ = *calls;
  }
}

std::optional<std::string> Rings::problem() {
  if (calls_.open == nullptr) {
    return "libtenure_uring.so cannot be loaded (" + load_problem_ +
           "); install liburing (apt-get install liburing-dev) and build Tenure again";
  }
  io_uring* ring = nullptr;
  if (const int status = take(ring); status < 0) {
    return "the kernel refuses io_uring (" + std::generic_category().message(-status) + ")" +
           advice_for(-status);
  }
  give_back(ring);
  return std::nullopt;
}

int Rings::run(const FileTransfer& transfer) noexcept {
  io_uring* ring = nullptr;
  if (calls_.open == nullptr || take(ring) < 0) {
    return run_blocking(transfer);
  }
  Flight flight(calls_, ring, transfer);
  const int error = flight.run();
  if (flight.ring_is_sound()) {
    give_back(ring);
  } else {
    calls_.close(ring);
  }
  return error;
}

void Rings::close_idle() noexcept {
  const std::lock_guard guard(mutex_);
  while (idle_count_ != 0) {
    calls_.close(idle_[--idle_count_]);
  }
}

int Rings::take(io_uring*& ring) noexcept {
  std::unique_lock guard(mutex_);
  if (idle_count_ != 0) {
    ring = idle_[--idle_count_];
    return 0;
  }
  guard.unlock();
  return calls_.open(ring_depth, &ring);
}

void Rings::give_back(io_uring* ring) noexcept {
  std::unique_lock guard(mutex_);
  if (idle_count_ != idle_.size()) {
    idle_[idle_count_++] = ring;
    return;
  }
  guard.unlock();
  calls_.close(ring);
}

std::optional<std::string> io_uring_problem() {
  return Rings::instance().problem();
}

}  // namespace tenure
