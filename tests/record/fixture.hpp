// A folder for recordings, and the variables that steer them.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include <gmock/gmock.h>

#include "tenure/tenure.hpp"
#include "trace/read.hpp"

namespace tenure::test {

class Recordings : public testing::Test {
 protected:
  using Sizes = std::vector<std::size_t>;

  void SetUp() override {
    folder = std::filesystem::absolute(testing::TempDir() + "tenure-record-XXXXXX").string();
    ASSERT_NE(::mkdtemp(folder.data()), nullptr);
    path = folder + "/out.trace";
    ::unsetenv("RANK");
  }

  void TearDown() override {
    ::unsetenv("TENURE_RECORD");
    ::unsetenv("RANK");
    record_sites(nullptr);
    std::filesystem::remove_all(folder);
  }

  std::shared_ptr<Allocator> open(const std::string& source = "sim") const {
    return open_allocator("pool(" + source + ", record='" + path + "')");
  }

  trace::Trace read() const { return trace::read_trace(path); }
  Sizes sizes_in(const std::string& name) const {
    return trace::read_trace(folder + "/" + name).sizes;
  }

  std::string text() const {
    std::ostringstream text;
    text << std::ifstream(path).rdbuf();
    return text.str();
  }

  std::ptrdiff_t files() const {
    return std::distance(std::filesystem::directory_iterator(folder), {});
  }

  static void churn(Allocator& allocator, std::size_t size, int times = 1) {
    for (int time = 0; time < times; ++time) {
      ASSERT_TRUE(allocator.free(allocator.allocate(size)));
    }
  }

  std::string folder;
  std::string path;
};

}  // namespace tenure::test
