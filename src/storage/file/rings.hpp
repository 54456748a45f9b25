// The process's io_uring rings, through which a large transfer runs as many pieces at once.
//
// Thread-safe. A transfer has a ring to itself, so threads never wait for each other's I/O; a few
// idle rings are kept, each with one descriptor. A forked child has rings of its own.
#pragma once

#include <array>
#include <cstddef>
#include <mutex>
#include <optional>
#include <string>

#include "storage/file/transfer.hpp"
#include "storage/file/uring_module.h"
#include "tenure/size.hpp"

namespace tenure {

class Rings {
 public:
  static constexpr std::size_t piece_size = MiB;

  // Loads the module on the first call.
  static Rings& instance();

  Rings();

  std::optional<std::string> problem();

  // Whatever a ring cannot do, or does only in part, is left to `run_blocking`, whose result this
  // returns. Nothing is in flight afterwards.
  int run(const FileTransfer& transfer) noexcept;

  // For tests, which put failing calls in the table and then count descriptors.
  tenure_uring_calls& calls() noexcept { return calls_; }
  void close_idle() noexcept;

 private:
  int take(io_uring*& ring) noexcept;
  void give_back(io_uring* ring) noexcept;

  tenure_uring_calls calls_{};  // all null without the module
  std::string load_problem_;
  std::mutex mutex_;
  std::array<io_uring*, 16> idle_{};
  std::size_t idle_count_ = 0;
};

}  // namespace tenure
