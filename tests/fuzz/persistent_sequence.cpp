// The persistent pool, with handles, bindings, late handles, dry runs and captures.
#include "base/arithmetic.hpp"
#include "fuzz/sequence.hpp"
#include "fuzz/target.hpp"

namespace tenure::test {
namespace {

class PersistentSequence final : public Sequence {
 public:
  explicit PersistentSequence(std::string_view input)
      : Sequence(input),
        options_{.alignment = choose.one_of<std::size_t>({256, 1, 4096, 64 * KiB}),
                 .max_size = choose.one_of({unlimited, 8 * unit})},
        pool_(source, options_) {
    allocator = pool_.allocator();
    alignment = options_.alignment;
  }

 private:
  void step_of_policy() override {
    const std::size_t choice = choose.below(8);
    if (choice == 0) {
      undisturbed([&] { pool_.cleanup(); });
    } else if (choice == 1) {
      capture();
    } else {
      take(any_stream());
    }
  }

  std::size_t free_slices(std::size_t size) const {
    for (const SliceCount& count : pool_.sizes()) {
      if (count.size == align_up(size, alignment)) {
        return count.free();
      }
    }
    return 0;
  }

  // A slice from a dry run is mapped as it is resolved, which may fail.
  void take(std::size_t on) {
    const std::size_t size = any_size();
    const bool reusable = free_slices(size) != 0 && size <= options_.max_size;
    const std::size_t way = choose.below(4);
    const auto handle = std::make_shared<SliceHandle>();
    Region region;
    const bool sure = undisturbed([&] {
      const auto dry_run = way == 3 ? std::make_unique<DryRun>(pool_) : nullptr;
      const SliceHandle slice = way == 0   ? pool_.try_reserve(size, stream(on))
                                : way == 1 ? pool_.try_allocate(size, stream(on))
                                           : pool_.try_reserve_or_allocate(size, stream(on));
      try {
        region = slice ? pool_.resolve(slice.binding()) : Region{};
        *handle = slice;
      } catch (const OutOfMemory&) {
        disturbed = true;  // a free slice now has no memory
      }
    });
    if (sure && !disturbed && (way == 0 || (reusable && way != 1))) {
      EXPECT_EQ(static_cast<bool>(*handle), reusable);
    }
    if (*handle) {
      keep(handle, region, on);
    }
  }

  void keep(const std::shared_ptr<SliceHandle>& handle, const Region& region, std::size_t on) {
    EXPECT_EQ(handle->size() + handle->padding(), align_up(region.size, alignment));
    hold({.region = region, .stream = on, .release = [this, handle](Stream last) {
            Binding binding = handle->binding();
            binding.release();
            handle->set_stream(last);
            *handle = {};
            EXPECT_THROW(pool_.resolve(binding), Error);
          }});
    if (choose.one_in(3)) {  // it passes to another stream
      LateHandle late(pool_);
      late.bind(*handle, pool_.cursor(stream(on)));
      live.back().stream = any_stream();
      EXPECT_EQ(late.read(stream(live.back().stream)), *handle);
    }
  }

  // No graph is made, so the slices need no more than the usual order.
  void capture() {
    const std::size_t on = any_stream();
    const std::size_t reserved = pool_.usage().reserved_bytes;
    Capture capture(pool_, stream(on));
    for (std::size_t count = choose.below(4); count != 0; --count) {
      static_cast<void>(pool_.try_reserve_or_allocate(any_size(), stream(on)));
    }
    EXPECT_EQ(pool_.cleanup(), 0U);
    EXPECT_GE(pool_.usage().reserved_bytes, reserved);
    if (choose.one_in(2)) {
      const std::vector<SliceHandle> slices = capture.finish();
      EXPECT_EQ(pool_.usage().live_slices, live.size() + slices.size());
    }
  }

  bool all_mapped() const override { return pool_.report().unmapped_slices == 0; }

  void compare() const override {
    std::size_t padding = 0;
    for (const Held& held : live) {
      padding += align_up(held.region.size, alignment) - held.region.size;
    }
    EXPECT_EQ(pool_.usage().live_slices, live.size());
    EXPECT_EQ(pool_.usage().padding_bytes, padding);
  }

  PersistentOptions options_;
  PersistentPool pool_;
};

const FuzzTarget persistent_target("persistent", run_sequence<PersistentSequence>);

}  // namespace
}  // namespace tenure::test
