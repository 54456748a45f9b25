// Fixtures that hide the user's own AWS variables and files, and give made-up credentials.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include <gmock/gmock.h>

#include "storage/file/folder.hpp"
#include "storage/object/faulty_s3.hpp"
#include "support/errors.hpp"
#include "support/kinds.hpp"
#include "tenure/s3.hpp"

namespace tenure::test {

inline std::string fetch(const Bucket& bucket, const std::string& key, std::size_t size,
                         std::size_t offset = 0) {
  std::string bytes(size, '?');
  bucket.get(key, region_of(bytes), offset);
  return bytes;
}

class WithAwsVariables : public testing::Test {
 protected:
  WithAwsVariables() {
    EXPECT_NE(::mkdtemp(dir.data()), nullptr);
    for (const char* name : {"AWS_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_CA_BUNDLE",
                             "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"}) {
      set(name, "");
    }
    set("AWS_SHARED_CREDENTIALS_FILE", dir + "/credentials");
    set("AWS_CONFIG_FILE", dir + "/config");
    set_credentials("id", secret, token);
  }

  ~WithAwsVariables() override {
    for (const auto& [name, value] : earlier_) {
      value ? ::setenv(name.c_str(), value->c_str(), 1) : ::unsetenv(name.c_str());
    }
    std::filesystem::remove_all(dir);
  }

  void set(const std::string& name, const std::string& value) {
    const char* now = std::getenv(name.c_str());
    earlier_.try_emplace(name, now != nullptr ? std::optional<std::string>(now) : std::nullopt);
    ::setenv(name.c_str(), value.c_str(), 1);
  }

  void set_credentials(const std::string& id, const std::string& key, const std::string& session) {
    set("AWS_ACCESS_KEY_ID", id);
    set("AWS_SECRET_ACCESS_KEY", key);
    set("AWS_SESSION_TOKEN", session);
  }

  void write(const std::string& name, const std::string& text) const {
    std::ofstream(dir + "/" + name, std::ios::binary) << text;
  }

  const std::string secret = "hush/hush+secret";
  const std::string token = "hush/hush+token=";
  std::string dir = testing::TempDir() + "tenure-XXXXXX";

 private:
  std::map<std::string, std::optional<std::string>> earlier_;
};

class WithFaultyS3 : public WithAwsVariables {
 protected:
  void SetUp() override {
    if (const std::optional<std::string> problem = s3_problem()) {
      GTEST_SKIP() << *problem;
    }
  }

  FaultyS3 server;

  // So patient that a busy machine causes no retry.
  S3Options options{.url = server.endpoint() + "/bucket",
                    .timeout = std::chrono::minutes(4),
                    .retries = 2,
                    .part_size = 5 * MiB};
};

}  // namespace tenure::test
