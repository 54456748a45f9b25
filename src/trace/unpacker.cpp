#include "trace/unpacker.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include <fmt/format.h>
#include <zlib.h>

#include "base/text.hpp"
#include "trace/limits.hpp"

namespace tenure::trace {
namespace {

constexpr std::size_t chunk_size = 256 * KiB;
constexpr std::string_view gzip_magic = "\x1f\x8b";

std::string last_system_error() {
  return std::generic_category().message(errno);
}

std::string over_size_limit() {
  return fmt::format("it is larger than {}, the limit for a trace", format_size(max_file_size));
}

}  // namespace

// libtenure has such a class, but does not export it.
class Unpacker::Descriptor {
 public:
  explicit Descriptor(const std::string& path)
      : number(path == "-" ? ::dup(STDIN_FILENO) : ::open(path.c_str(), O_RDONLY | O_CLOEXEC)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  ~Descriptor() {
    if (number >= 0) {
      ::close(number);
    }
  }

  const int number;
};

class Unpacker::Inflater {
 public:
  Inflater() {
    if (inflateInit2(&stream, MAX_WBITS + 16) != Z_OK) {  // 16 asks for gzip's header
      throw std::bad_alloc();
    }
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream); }

  z_stream stream{};
  bool between_members = false;
};

Unpacker::Unpacker(const std::string& path)
    : name_(path == "-" ? "standard input" : printable(path)),
      file_(std::make_unique<Descriptor>(path)) {
  if (file_->number < 0) {
    const ErrorCode code = errno == ENOENT ? ErrorCode::not_found : ErrorCode::io;
    fail("cannot open it: " + last_system_error(), code);
  }
  if (struct stat status{}; ::fstat(file_->number, &status) == 0 && S_ISREG(status.st_mode)) {
    stored_size_ = static_cast<std::uint64_t>(status.st_size);
  }
  if (stored_size_ > max_file_size) {
    fail(over_size_limit());
  }
  stored_.resize(stored_size_ != 0 ? std::clamp(stored_size_, 4 * KiB, chunk_size) : chunk_size);
  if (refill() && waiting_.starts_with(gzip_magic)) {
    inflater_ = std::make_unique<Inflater>();
    unpacked_.resize(chunk_size);
  }
}

Unpacker::~Unpacker() = default;

// False at the end of the file.
bool Unpacker::refill() {
  if (!waiting_.empty()) {
    return true;
  }
  std::size_t size = 0;
  while (size < stored_.size() && !ended_) {
    const ssize_t count = ::read(file_->number, stored_.data() + size, stored_.size() - size);
    if (count < 0 && errno != EINTR) {
      fail("cannot read it: " + last_system_error(), ErrorCode::io);
    }
    size += count > 0 ? static_cast<std::size_t>(count) : 0;
    ended_ = count == 0;
  }
  waiting_ = {stored_.data(), size};
  stored_read_ += size;
  return size != 0;
}

std::string_view Unpacker::inflate() {
  z_stream& stream = inflater_->stream;
  stream.next_out = reinterpret_cast<Bytef*>(unpacked_.data());
  stream.avail_out = static_cast<uInt>(unpacked_.size());
  while (stream.avail_out != 0) {
    const bool more = refill();
    if (inflater_->between_members) {
      if (!waiting_.starts_with(gzip_magic[0])) {  // the end, or padding, which gzip ignores too
        break;
      }
      inflateReset(&stream);
    }
    stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(waiting_.data()));
    stream.avail_in = static_cast<uInt>(waiting_.size());
    const int status = ::inflate(&stream, Z_NO_FLUSH);
    waiting_.remove_prefix(waiting_.size() - stream.avail_in);
    inflater_->between_members = status == Z_STREAM_END;
    if (status != Z_OK && status != Z_STREAM_END) {
      fail(fmt::format("byte {}: the gzip data is {}", stored_position(),
                       more ? "damaged" : "cut short"));
    }
  }
  return {unpacked_.data(), unpacked_.size() - stream.avail_out};
}

std::string_view Unpacker::next() {
  refill();
  const std::string_view chunk = inflater_ ? inflate() : std::exchange(waiting_, {});
  given_ += chunk.size();
  if (given_ > max_file_size) {
    fail(fmt::format("byte {}: {}", stored_position(), over_size_limit()));
  }
  if (unpacked_per_stored_byte.exceeded(given_, stored_position())) {
    fail(
        fmt::format("byte {}: the gzip data expands more than {} times, which is the limit; if "
                    "the file is genuine, unpack it first",
                    stored_position(), unpacked_per_stored_byte.factor));
  }
  return chunk;
}

void Unpacker::fail(const std::string& reason, ErrorCode code) const {
  throw Error(code, name_ + ": " + reason);
}

}  // namespace tenure::trace
