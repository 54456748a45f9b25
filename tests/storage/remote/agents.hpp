// Two agents on UCX in the test's own process. test_ucx.py has the tests with several processes.
#pragma once

#include <chrono>
#include <string>

#include "support/cuda.hpp"
#include "support/errors.hpp"

#ifdef TENURE_HAS_UCX
#define NEEDS_UCX() static_assert(true)
#else
#define NEEDS_UCX() GTEST_SKIP() << "this build has no UCX; install libucx-dev"
#endif

namespace tenure::test {

// No test waits this long unless it fails.
inline constexpr std::chrono::milliseconds long_enough{120'000};

// Bytes that differ from seed to seed, and do not repeat at any power of two.
inline std::string pattern(std::size_t size, int seed) {
  std::string bytes(251, 0);
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    bytes[i] = static_cast<char>(i * 7 + seed);
  }
  while (bytes.size() < size) {
    bytes += bytes;
  }
  return bytes.substr(0, size);
}

// The parameter is "shm" or "tcp".
class TwoAgents : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    NEEDS_UCX();
    owner.emplace("owner", options());
    peer.emplace("peer", options());
    ASSERT_EQ(peer->add_peer(owner->metadata()), "owner");
  }

  static AgentOptions options() {
    if (GetParam() == "shm") {
      return {.timeout = long_enough};
    }
    return {.interfaces = {"lo"}, .shared_memory = false, .timeout = long_enough};
  }

  static Storage holding(const std::string& bytes) {
    Storage storage = host_source()->allocate(bytes.size());
    set_contents(storage, bytes);
    return storage;
  }

  Storage offered(const std::string& bytes) {
    Storage storage = holding(bytes);
    storage.register_with(*owner);
    return storage;
  }

  std::optional<TransferAgent> owner;
  std::optional<TransferAgent> peer;
};

inline std::string transport_name(const testing::TestParamInfo<std::string>& info) {
  return info.param;
}

}  // namespace tenure::test
