// A fixture with a folder of its own, which also checks that a test leaves no descriptor open and
// no file mapped.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

#include <gmock/gmock.h>

#include "storage/file/rings.hpp"
#include "support/random.hpp"
#include "tenure/copy.hpp"
#include "tenure/file.hpp"

namespace tenure::test {
inline namespace files {

inline std::ptrdiff_t entries_in(const std::string& folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

inline std::string contents_of(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

// Its period is prime, so bytes that land a block away show.
inline std::string noise(std::size_t size, std::uint64_t seed) {
  Random random(seed);
  std::string bytes(std::min<std::size_t>(size, 1021), 0);
  for (char& byte : bytes) {
    byte = static_cast<char>(random.below(256));
  }
  while (bytes.size() < size) {
    bytes += bytes;
  }
  bytes.resize(size);
  return bytes;
}

inline Region region_of(std::string_view bytes) {
  return {{Kind::host}, reinterpret_cast<Address>(bytes.data()), bytes.size()};
}

inline std::string read_all(const View& view) {
  std::string bytes(view.size(), '?');
  copy(region_of(bytes), view);
  return bytes;
}

class InFolder : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(::mkdtemp(dir.data()), nullptr);
    path = dir + "/bytes";
    descriptors_ = open_descriptors();
  }

  void TearDown() override {
    expect_nothing_open();
    std::filesystem::remove_all(dir);
  }

  void expect_nothing_open() const {
    EXPECT_EQ(open_descriptors(), descriptors_);
    const std::string maps = contents_of("/proc/self/maps");
    EXPECT_EQ(maps.find(dir), maps.npos);
    EXPECT_EQ(maps.find("[io_uring]"), maps.npos);
  }

  void write_file(const std::string& bytes) const {
    std::ofstream(path, std::ios::binary) << bytes;
  }

  std::string dir = testing::TempDir() + "tenure-XXXXXX";
  std::string path;

 private:
  static std::ptrdiff_t open_descriptors() {
    Rings::instance().close_idle();
    return entries_in("/proc/self/fd");
  }

  std::ptrdiff_t descriptors_ = 0;
};

}  // namespace files
}  // namespace tenure::test
