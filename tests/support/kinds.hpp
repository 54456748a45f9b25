// Every local kind of storage, for the suites that all must pass.
#pragma once

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "support/cuda.hpp"

namespace tenure::test {

inline const std::vector<std::string> all_kinds{"host",    "shm",         "pinned", "cuda",
                                                "unified", "file",        "disk",   "borrowed",
                                                "null",    "null_device", "sim"};

// No two nearby offsets or seeds give the same bytes.
inline std::string pattern(std::size_t size, unsigned seed = 0) {
  std::string bytes(size, '\0');
  for (std::size_t i = 0; i < std::min<std::size_t>(size, 65521); ++i) {
    bytes[i] = static_cast<char>((i + seed) * 2654435761U >> 13);
  }
  for (std::size_t done = 65521; done < size; done *= 2) {
    bytes.replace(done, std::min(done, size - done), bytes, 0, std::min(done, size - done));
  }
  return bytes;
}

// A source of one kind with room for `capacity` bytes. A mapped file holds `pattern`.
class KindUnderTest {
 public:
  KindUnderTest(const std::string& kind, std::size_t capacity) {
    const std::string room = "capacity=" + std::to_string(capacity);
    if (kind == "file") {
      path_ = testing::TempDir() + "tenure-XXXXXX";
      ::close(::mkstemp(path_.data()));
      std::ofstream(path_) << pattern(capacity);
      source = open_source("file(path='" + path_ + "')");
    } else if (kind == "borrowed") {
      const auto tensor = std::make_shared<Storage>(host_source()->allocate(capacity));
      source = view_source(borrow({.data = tensor->host_pointer(),
                                   .shape = {static_cast<std::int64_t>(capacity)},
                                   .owner = tensor},
                                  {}));
    } else if (kind == "disk") {
      source = open_source("disk(dir='" + testing::TempDir() + "', " + room + ")");
    } else {
      source = open_source(kind == "null_device" ? "null(device=on, " + room + ")"
                                                 : kind + "(" + room + ")");
    }
  }

  KindUnderTest(const KindUnderTest&) = delete;
  KindUnderTest& operator=(const KindUnderTest&) = delete;

  ~KindUnderTest() {
    if (!path_.empty()) {
      std::filesystem::remove(path_);
    }
  }

  // What a storage reads as once `written` has been written to it, or has been refused.
  std::string reads_as(const std::string& written) const {
    if (!source->place().has_bytes()) {
      return std::string(written.size(), '\0');
    }
    return source->place().read_only() ? pattern(written.size()) : written;
  }

  std::shared_ptr<Source> source;

 private:
  std::string path_;
};

}  // namespace tenure::test
