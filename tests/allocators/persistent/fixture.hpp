// A persistent pool with an alignment of 4 on a recording source, checked after each test.
#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <string_view>
#include <vector>

#include <gmock/gmock.h>

#include "allocators/persistent/recording_source.hpp"
#include "support/errors.hpp"
#include "tenure/persistent.hpp"

namespace tenure::test {

class PersistentTest : public testing::Test {
 protected:
  void TearDown() override { pool.check(); }

  std::shared_ptr<RecordingSource> source = std::make_shared<RecordingSource>();
  PersistentPool pool{source, {.alignment = 4}};
};

inline std::multiset<std::uint32_t> slices_of(const std::vector<SliceHandle>& handles) {
  std::multiset<std::uint32_t> slices;
  for (const SliceHandle& handle : handles) {
    slices.insert(handle.id().slice);
  }
  return slices;
}

inline std::uint64_t persistent_stat(const PersistentPool& pool, std::string_view name) {
  for (const NamedStat& stat : pool.allocator()->named_stats()) {
    if (stat.name == name) {
      return stat.value;
    }
  }
  ADD_FAILURE() << "no statistic is named " << name;
  return 0;
}

}  // namespace tenure::test
