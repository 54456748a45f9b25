#include "tiers/tier_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "base/arithmetic.hpp"
#include "storage/file/disk_setup.hpp"
#include "storage/file/rings.hpp"
#include "tenure/file.hpp"

namespace tenure {

TierFile::TierFile(const File& folder, const std::string& folder_path, const char* name)
    : folder_(folder),
      name_(name),
      path_(folder_path + "/" + name),
      file_(open_at(folder.descriptor(), name, O_RDWR | O_CREAT | O_NOFOLLOW, 0600)) {
  if (!file_) {
    throw path_error("open", path_, errno);
  }
}

std::uint64_t TierFile::length() const {
  return status_of(file_, path_).size;
}

void TierFile::use_direct_io(std::size_t stride, bool io_uring, std::vector<std::string>& notes) {
  alignment_ = start_direct_io(file_, path_, stride, notes);
  use_rings_ = io_uring && stride > Rings::piece_size && !io_uring_problem();
}

bool TierFile::read(std::uint64_t offset, std::span<std::byte> to) const {
  const int error = move(false, offset, {{&to, 1}, align_up(to.size(), alignment_)});
  if (error != 0 && error != ENODATA) {
    throw path_error("read", path_, error);
  }
  return error == 0;
}

void TierFile::write(std::uint64_t offset, std::span<std::byte> from,
                     std::size_t padded_size) const {
  if (const int error = move(true, offset, {{&from, 1}, std::max(from.size(), padded_size)})) {
    if (means_no_room(error)) {
      throw NoRoom(path_error("write", path_, error), error == EFBIG);
    }
    throw path_error("write", path_, error);
  }
}

// Returns 0 or an errno.
int TierFile::move(bool write, std::uint64_t offset, const StridedPieces& memory) const {
  if (write && offset + memory.size() > file_size_limit()) {
    return EFBIG;
  }
  const FileTransfer whole{file_.descriptor(),      write,         offset,
                           memory.pieces[0].data(), memory.size(), alignment_};
  if (needs_bounce(memory)) {
    return bounces_.transfer(whole, memory, [&](const FileTransfer& part) { return run(part); });
  }
  if (memory.pieces.size() == 1) {
    return run(whole);
  }
  std::vector<iovec> vectors;
  for (const std::span<std::byte> piece : memory.pieces) {
    vectors.push_back({piece.data(), piece.size()});
  }
  const ssize_t moved =
      (write ? ::pwritev : ::preadv)(file_.descriptor(), vectors.data(),
                                     static_cast<int>(vectors.size()), static_cast<off_t>(offset));
  (write ? writes_ : reads_).fetch_add(1, std::memory_order_relaxed);
  return std::cmp_equal(moved, whole.size) ? 0 : EIO;
}

bool TierFile::is_hole(std::uint64_t offset) const noexcept {
  const auto position = static_cast<off_t>(offset);
  return ::lseek(file_.descriptor(), position, SEEK_DATA) != position;
}

void TierFile::allocate(std::uint64_t offset, std::uint64_t length) const noexcept {
  if (offset + length <= file_size_limit()) {
    ::fallocate(file_.descriptor(), 0, static_cast<off_t>(offset), static_cast<off_t>(length));
  }
}

void TierFile::start_write_back(std::uint64_t offset, std::uint64_t length) const noexcept {
  ::sync_file_range(file_.descriptor(), static_cast<off_t>(offset), static_cast<off_t>(length),
                    SYNC_FILE_RANGE_WRITE);
}

void TierFile::punch_hole(std::uint64_t offset, std::uint64_t length) const noexcept {
  error_of([&] {
    return ::fallocate(file_.descriptor(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                       static_cast<off_t>(offset), static_cast<off_t>(length));
  });
}

void TierFile::cut_to(std::uint64_t length) const {
  if (length >= this->length()) {
    return;
  }
  const auto cut = [&] { return ::ftruncate(file_.descriptor(), static_cast<off_t>(length)); };
  if (const int error = error_of(cut)) {
    throw path_error("shorten", path_, error);
  }
}

void TierFile::sync() {
  if (const int error = error_of([&] { return ::fdatasync(file_.descriptor()); })) {
    sync_error_ = error;
  }
  if (const int error = sync_error_) {
    throw path_error("flush", path_, error);
  }
  struct stat named {};
  const int error = error_of([&] { return ::fstatat(folder_.descriptor(), name_, &named, 0); });
  if (error == ENOENT || error == ESTALE ||
      (error == 0 && named.st_ino != status_of(file_, path_).inode)) {
    throw Error(ErrorCode::io, quote_path(path_) + " has been removed or replaced, so its blocks " +
                                   "last only until the store is closed");
  }
}

// Writes stay off the rings, where they could outlast a killed process and land on a block that its
// successor has written.
int TierFile::run(const FileTransfer& transfer) const {
  const int error =
      use_rings_ && !transfer.write ? Rings::instance().run(transfer) : run_blocking(transfer);
  (transfer.write ? writes_ : reads_).fetch_add(1, std::memory_order_relaxed);
  return error;
}

bool TierFile::needs_bounce(const StridedPieces& memory) const noexcept {
  return std::ranges::any_of(memory.pieces, [&](std::span<const std::byte> piece) {
    return piece.size() != memory.stride ||
           (reinterpret_cast<Address>(piece.data()) | piece.size()) % alignment_ != 0;
  });
}

}  // namespace tenure
