#include <gtest/gtest.h>

#include "support/child.hpp"
#include "tenure/tenure.hpp"

namespace tenure::test {
namespace {

TEST(PoolAfterFork, OnHostTheChildHasItsOwnCopy) {
  Pool pool(host_source());
  const Buffer buffer(pool, 100);
  char& byte = *static_cast<char*>(buffer.pointer()) = 'p';
  EXPECT_TRUE(holds_in_child([&] {
    const bool inherited = std::exchange(byte, 'c') == 'p';
    return inherited && pool.try_allocate(10 * MiB);
  }));
  EXPECT_EQ(byte, 'p');
}

TEST(PoolAfterFork, OnShmTheChildIsRefusedAndLeavesTheParentsBytesAlone) {
  std::optional<Pool> pool(shm_source());
  const Block block = pool->allocate(100);
  const char& byte = *static_cast<char*>(block.pointer()) = 'p';
  EXPECT_TRUE(holds_in_child([&] {
    try {
      (void)pool->try_allocate(100);
      return false;
    } catch (const Error& error) {
      pool->free(block);
      pool->trim();
      pool.reset();
      return error.code() == ErrorCode::not_accessible && Pool(shm_source()).try_allocate(100);
    }
  }));
  EXPECT_EQ(byte, 'p');
}

}  // namespace
}  // namespace tenure::test
