// A fixture for tests of the disk tier: a folder, and ways to damage its files.
#pragma once

#include <filesystem>
#include <fstream>
#include <string>

#include "storage/file/folder.hpp"
#include "tiers/checksum.hpp"
#include "tiers/disk_format.hpp"

namespace tenure::test {

class DiskFolder : public InFolder {
 protected:
  void SetUp() override {
    InFolder::SetUp();
    index_path = dir + "/" + disk_index_name;
    data_path = dir + "/" + disk_data_name;
    if (!has_checksums()) {
      GTEST_SKIP() << "this build has no xxHash";
    }
  }

  static void overwrite(const std::string& file, std::size_t offset, const std::string& bytes) {
    std::fstream stream(file, std::ios::in | std::ios::out | std::ios::binary);
    stream.seekp(static_cast<std::streamoff>(offset)) << bytes;
  }

  static void flip_bit(const std::string& file, std::size_t bit) {
    std::fstream stream(file, std::ios::in | std::ios::out | std::ios::binary);
    const auto offset = static_cast<std::streamoff>(bit / 8);
    const int byte = stream.seekg(offset).get();
    stream.seekp(offset).put(static_cast<char>(byte ^ 1 << bit % 8));
  }

  std::string index_path;
  std::string data_path;
};

}  // namespace tenure::test
