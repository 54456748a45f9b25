#include "trace/input.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include <fmt/format.h>
#include <zlib.h>

#include "base/text.hpp"
#include "tenure/size.hpp"

namespace tenure::trace {
namespace {

constexpr std::size_t chunk_size = 256 * KiB;

std::string last_system_error() {
  return std::generic_category().message(errno);
}

}  // namespace

void Input::Closer::operator()(gzFile_s* file) const noexcept {
  gzclose(file);
}

Input::Input(const std::string& path, OnProgress on_progress)
    : name_(path == "-" ? "standard input" : printable(path)),
      on_progress_(std::move(on_progress)) {
  const int descriptor = path == "-" ? ::dup(STDIN_FILENO) : ::open(path.c_str(), O_RDONLY);
  if (descriptor < 0) {
    const ErrorCode code = errno == ENOENT ? ErrorCode::not_found : ErrorCode::io;
    fail("cannot open it: " + last_system_error(), code);
  }
  if (struct stat status{}; ::fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode)) {
    stored_size_ = static_cast<std::uint64_t>(status.st_size);
  }
  file_.reset(gzdopen(descriptor, "rb"));  // passes anything but gzip through unchanged
  if (!file_) {
    ::close(descriptor);
    throw std::bad_alloc();
  }
}

// The buffer grows only with bytes that have arrived, so a false length in a file costs nothing.
void Input::fill(std::size_t size) {
  if (exhausted_) {
    return;
  }
  std::copy(buffer_.data() + begin_, buffer_.data() + end_, buffer_.data());
  end_ -= begin_;
  begin_ = 0;
  while (end_ < size && !exhausted_) {
    buffer_.resize(std::max(buffer_.size(), end_ + chunk_size));
    const int count = gzread(file_.get(), buffer_.data() + end_, chunk_size);
    int status = Z_OK;
    gzerror(file_.get(), &status);
    if (status == Z_ERRNO) {
      fail("cannot read it: " + last_system_error(), ErrorCode::io);
    }
    if (status != Z_OK) {
      fail(fmt::format("byte {}: the gzip data is {}", gzoffset(file_.get()),
                       status == Z_BUF_ERROR ? "cut short" : "damaged"));
    }
    end_ += static_cast<std::size_t>(count);
    exhausted_ = count == 0;
    if (on_progress_) {
      on_progress_(stored_size_ != 0 ? static_cast<std::uint64_t>(gzoffset(file_.get()))
                                     : position_ + end_,
                   stored_size_);
    }
  }
}

void Input::fail(const std::string& reason, ErrorCode code) const {
  throw Error(code, name_ + ": " + reason);
}

}  // namespace tenure::trace
