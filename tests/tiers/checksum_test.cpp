#include "tiers/checksum.hpp"

#include <vector>

#include <gmock/gmock.h>

namespace tenure::test {
namespace {

std::vector<std::byte> counting_bytes(std::size_t size) {
  std::vector<std::byte> bytes(size);
  for (std::size_t i = 0; i < size; ++i) {
    bytes[i] = static_cast<std::byte>(i % 251);
  }
  return bytes;
}

class Checksum : public testing::Test {
  void SetUp() override {
    if (!has_checksums()) {
      GTEST_SKIP() << "this build has no xxHash";
    }
  }
};

TEST_F(Checksum, KeepsTheValuesThatStoredBlocksHave) {
  EXPECT_EQ(checksum({}), 0x2d06800538d394c2);  // as xxHash publishes it
  EXPECT_EQ(checksum(counting_bytes(4097)), 0xb69d29f17d48293f);
  EXPECT_EQ(block_checksum({7, {1, 2}}, counting_bytes(4097)), 0xb86dd09def3b2152);
}

TEST_F(Checksum, CoversTheNamespaceTheKeyAndEveryBit) {
  std::vector<std::byte> bytes = counting_bytes(300);
  const std::uint64_t sound = block_checksum({7, {1, 2}}, bytes);
  EXPECT_NE(block_checksum({{7, 1}, {1, 2}}, bytes), sound);
  EXPECT_NE(block_checksum({7, {0, 2}}, bytes), sound);
  EXPECT_NE(block_checksum({7, {1, 3}}, bytes), sound);
  EXPECT_NE(block_checksum({7, {2, 1}}, bytes), sound);
  for (std::size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
    bytes[bit / 8] ^= std::byte{1} << bit % 8;
    ASSERT_NE(block_checksum({7, {1, 2}}, bytes), sound) << bit;
    bytes[bit / 8] ^= std::byte{1} << bit % 8;
  }
}

}  // namespace
}  // namespace tenure::test
