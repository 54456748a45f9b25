// The cache keeps within its bounds, zeroes on request, and refuses only once it holds nothing.
#include "fuzz/sequence.hpp"
#include "fuzz/target.hpp"
#include "support/graphs.hpp"

namespace tenure::test {
namespace {

class CacheSequence final : public Sequence {
 public:
  explicit CacheSequence(std::string_view input) : Sequence(input) {
    options_.limit = choose.one_of({unlimited, std::size_t{0}, unit, 20 * unit});
    options_.per_size = choose.one_of({32, 0, 1, 2});
    allocator = cache_ = std::make_shared<Cache>(source, options_);
  }

 private:
  void step_of_policy() override {
    const std::size_t size = any_size();
    const std::size_t on = any_stream();
    const CacheRequest request{.zeroed = choose.one_in(2),
                               .host_accessible = place.host_accessible() && choose.one_in(2),
                               .bypass = choose.one_in(4)};
    const bool cached = !request.bypass && cache_->cached_buffers(size, request.host_accessible);
    const std::uint64_t hits = cache_->cache_stats().hits;
    const auto buffer = std::make_shared<CacheBuffer>();
    const bool sure =
        undisturbed([&] { *buffer = cache_->try_acquire(size, request, stream(on)); });
    if (!*buffer) {
      return sure ? refused(size) : void();
    }
    if (!place.device_accessible()) {  // where no buffer is passed over
      EXPECT_EQ(cache_->cache_stats().hits, hits + (cached ? 1 : 0));
    }
    if (request.zeroed && choose.one_in(2)) {
      EXPECT_EQ(first_byte(buffer->region(), stream(on)), 0);
      EXPECT_EQ(last_byte(buffer->region(), stream(on)), 0);
    }
    hold({.region = buffer->region(), .stream = on, .release = [buffer](Stream last) {
            buffer->set_stream(last);
            *buffer = {};
          }});
  }

  void refused(std::size_t size) const override {
    EXPECT_EQ(cache_->cache_stats().cached_bytes, 0U);
    EXPECT_FALSE(source->try_allocate(size));
  }

  void compare() const override {
    const CacheStats stats = cache_->cache_stats();
    EXPECT_LE(stats.cached_bytes, options_.limit);
    if (!disturbed) {  // a buffer that got no fence is set aside
      EXPECT_EQ(stats.reserved_bytes, stats.live_bytes + stats.cached_bytes);
    }
    for (const Held& held : live) {
      EXPECT_LE(cache_->cached_buffers(held.region.size, false), options_.per_size);
    }
  }

  CacheOptions options_;
  std::shared_ptr<Cache> cache_;
};

const FuzzTarget cache_target("cache", run_sequence<CacheSequence>);

}  // namespace
}  // namespace tenure::test
