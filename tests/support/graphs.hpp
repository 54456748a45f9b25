// CUDA graphs and events for tests.
#pragma once

#include "support/cuda.hpp"

namespace tenure::test {

// Later work on `waiter` follows all that `other` has queued. In a capture, this forks or joins.
inline void follow(Stream waiter, Stream other) {
  const CurrentDevice device(0);
  stand_in::CUevent event = nullptr;
  EXPECT_EQ(CU(cuEventCreate)(&event, 2), 0);
  EXPECT_EQ(CU(cuEventRecord)(event, reinterpret_cast<stand_in::CUstream>(other.handle)), 0);
  EXPECT_EQ(CU(cuStreamWaitEvent)(reinterpret_cast<stand_in::CUstream>(waiter.handle), event, 0),
            0);
  EXPECT_EQ(CU(cuEventDestroy_v2)(event), 0);
}

// The driver's capture, in its strictest mode, from its making to `end`.
class TestGraph {
 public:
  explicit TestGraph(const TestStream& stream) : stream_(stream.raw()) {
    EXPECT_EQ(CU(cuStreamBeginCapture_v2)(stream_, {}), 0);
  }

  TestGraph(const TestGraph&) = delete;
  TestGraph& operator=(const TestGraph&) = delete;

  ~TestGraph() {
    end();
    EXPECT_EQ(CU(cuGraphExecDestroy)(instance_), 0);
  }

  void end() {
    if (instance_ == nullptr) {
      stand_in::CUgraph graph = nullptr;
      EXPECT_EQ(CU(cuStreamEndCapture)(stream_, &graph), 0);
      EXPECT_EQ(CU(cuGraphInstantiateWithFlags)(&instance_, graph, 0), 0);
      EXPECT_EQ(CU(cuGraphDestroy)(graph), 0);
    }
  }

  void launch(const TestStream& stream) const {
    EXPECT_EQ(CU(cuGraphLaunch)(instance_, stream.raw()), 0);
  }

 private:
  CurrentDevice device_{0};
  stand_in::CUstream stream_;
  stand_in::CUgraphExec instance_ = nullptr;
};

// Queues a write to a new block, and frees it.
inline Address use_and_free(Allocator& allocator, std::size_t size, Stream stream) {
  const Buffer buffer(allocator, size, stream);
  fill(buffer.region(), 1, stream);
  return buffer.address();
}

inline char first_byte(const Region& region, Stream stream = {}) {
  return contents(region.subregion(0, 1), stream)[0];
}

inline char last_byte(const Region& region, Stream stream = {}) {
  return contents(region.subregion(region.size - 1, 1), stream)[0];
}

}  // namespace tenure::test
