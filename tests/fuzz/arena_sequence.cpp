// The arena, through both of its interfaces. It refuses only what fits no free run.
#include "base/arithmetic.hpp"
#include "fuzz/sequence.hpp"
#include "fuzz/target.hpp"

namespace tenure::test {
namespace {

class ArenaSequence final : public Sequence {
 public:
  explicit ArenaSequence(std::string_view input)
      : Sequence(input),
        arena_(source, capacity, {.page_size = choose.one_of<std::size_t>({4096, 1, 256, unit})}) {
    allocator = arena_.allocator();
  }

 private:
  void step_of_policy() override {
    const std::size_t size =
        choose.one_in(4) ? std::max<std::size_t>(largest_run(), 1) : any_size();
    const std::size_t on = any_stream();
    const auto buffer = std::make_shared<ArenaBuffer>();
    const bool sure = undisturbed([&] { *buffer = arena_.try_allocate(size, stream(on)); });
    if (!*buffer) {
      return sure ? refused(size) : void();
    }
    EXPECT_EQ(buffer->address(), arena_.storage().address() + buffer->offset());
    const View view = choose.one_in(2) ? buffer->view() : View{};  // which outlives the buffer
    hold({.region = buffer->region(), .stream = on, .release = [buffer, view](Stream last) {
            buffer->set_stream(last);
            buffer->reset();
          }});
  }

  std::size_t largest_run() const {
    std::size_t largest = 0;
    Address start = arena_.storage().address();
    for (const auto& [address, end] : addresses.ends()) {
      largest = std::max(largest, address - start);
      start = address + align_up(end - address, arena_.page_size());
    }
    return std::max(largest, arena_.storage().address() + capacity - start);
  }

  void refused(std::size_t size) const override { EXPECT_GT(size, largest_run()); }

  void compare() const override {
    std::size_t pages = arena_.pages();
    for (const Held& held : live) {
      EXPECT_EQ((held.region.address - arena_.storage().address()) % arena_.page_size(), 0U);
      pages -= align_up(held.region.size, arena_.page_size()) / arena_.page_size();
    }
    if (!place.device_accessible() || !place.host_accessible()) {  // where none is held back
      EXPECT_EQ(arena_.free_pages(), pages);
      EXPECT_EQ(arena_.largest_free_run(), largest_run());
    }
  }

  Arena arena_;
};

const FuzzTarget arena_target("arena", run_sequence<ArenaSequence>);

}  // namespace
}  // namespace tenure::test
