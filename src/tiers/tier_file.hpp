// One file of a disk tier, with errors that name it. Thread-safe once direct I/O is set up.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "os/file.hpp"
#include "tiers/bounce_pool.hpp"

namespace tenure {

// A write that found no room.
class NoRoom : public Error {
 public:
  NoRoom(const Error& error, bool size_limit) : Error(error), is_size_limit(size_limit) {}

  bool is_size_limit;  // on a file, and not the disk's
};

class TierFile {
 public:
  // Makes it if it is missing, for its owner alone: blocks tell what the prompts were.
  TierFile(const File& folder, const std::string& folder_path, const char* name);

  const std::string& path() const noexcept { return path_; }
  std::uint64_t length() const;

  // Those that have ended so far, well or not.
  std::uint64_t reads() const noexcept { return reads_.load(std::memory_order_relaxed); }
  std::uint64_t writes() const noexcept { return writes_.load(std::memory_order_relaxed); }

  // Where it can. Each offset from now on must be a multiple of `stride`.
  void use_direct_io(std::size_t stride, bool io_uring, std::vector<std::string>& notes);

  // False if the file ends too soon.
  bool read(std::uint64_t offset, std::span<std::byte> to) const;

  // Zeros follow, up to `padded_size`.
  void write(std::uint64_t offset, std::span<std::byte> from, std::size_t padded_size = 0) const;

  // One transfer, for pieces that follow each other in the file. False unless it moved all of them,
  // and then the calls above can tell why.
  bool try_read(std::uint64_t offset, const StridedPieces& to) const {
    return move(false, offset, to) == 0;
  }
  bool try_write(std::uint64_t offset, const StridedPieces& from) const {
    return move(true, offset, from) == 0;
  }

  // Whether nothing has been written there, or the file ends before it.
  bool is_hole(std::uint64_t offset) const noexcept;

  // These are hints, so they report no failure. The first may lengthen the file.
  void allocate(std::uint64_t offset, std::uint64_t length) const noexcept;
  void start_write_back(std::uint64_t offset, std::uint64_t length) const noexcept;

  // Gives the range back to the file system, if that can take it.
  void punch_hole(std::uint64_t offset, std::uint64_t length) const noexcept;

  // Does nothing to a file that is no longer than that.
  void cut_to(std::uint64_t length) const;

  // The kernel reports lost writes only once, so after one failure every call throws. It also
  // throws if the file has been removed, since no later process would find it.
  void sync();

 private:
  int run(const FileTransfer& transfer) const;
  int move(bool write, std::uint64_t offset, const StridedPieces& memory) const;
  bool needs_bounce(const StridedPieces& memory) const noexcept;

  const File& folder_;
  const char* name_;
  std::string path_;
  File file_;
  std::size_t alignment_ = 1;
  bool use_rings_ = false;
  mutable BouncePool bounces_;
  std::atomic<int> sync_error_{0};
  mutable std::atomic<std::uint64_t> reads_{0};
  mutable std::atomic<std::uint64_t> writes_{0};
};

}  // namespace tenure
