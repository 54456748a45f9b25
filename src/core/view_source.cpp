#include <algorithm>
#include <mutex>
#include <utility>

#include "base/arithmetic.hpp"
#include "core/charge.hpp"
#include "core/device.hpp"
#include "os/lock.hpp"
#include "ranges/range_allocator.hpp"
#include "tenure/source.hpp"

namespace tenure {
namespace {

constexpr std::size_t alignment = 256;

struct Parts {
  explicit Parts(Range span) : ranges(span) {}

  Lock lock;
  RangeAllocator ranges;
};

struct Part {
  Part(std::shared_ptr<Parts> all, std::shared_ptr<Meter> meter, Place where)
      : parts(std::move(all)), charge(std::move(meter)), place(where) {}

  ~Part() {
    if (id) {
      wait_out(place);
      const std::lock_guard guard(parts->lock);
      parts->ranges.free(*id);
    }
  }

  std::shared_ptr<Parts> parts;
  Charge charge;
  Place place;
  std::optional<RangeId> id;
};

class ViewSource final : public Source {
 public:
  // `usable` starts aligned. Its ranges are rounded up, so the last may reach past its end.
  explicit ViewSource(View usable)
      : Source({.place = usable.place()}, usable.size()),
        memory_(std::move(usable)),
        parts_(std::make_shared<Parts>(Range{0, align_up(memory_.size(), alignment)})) {}

  std::optional<Storage> try_allocate(std::size_t size) override {
    if (size == 0) {
      return Storage(memory_.subview(0, 0), nullptr);
    }
    auto part = std::make_shared<Part>(parts_, shared_meter(), place());
    if (!part->charge.try_add(size)) {
      return std::nullopt;
    }
    std::unique_lock guard(parts_->lock);
    part->id = parts_->ranges.allocate(align_up(size, alignment));
    const std::uint64_t offset = part->id ? parts_->ranges.range(*part->id).offset : unlimited;
    guard.unlock();
    if (!within(offset, size, memory_.size())) {
      return std::nullopt;
    }
    return Storage(memory_.subview(offset, size), std::move(part));
  }

 private:
  View memory_;
  std::shared_ptr<Parts> parts_;
};

}  // namespace

std::shared_ptr<Source> view_source(const View& memory) {
  const std::size_t skipped =
      std::min(align_up(memory.address(), alignment) - memory.address(), memory.size());
  return std::make_shared<ViewSource>(memory.subview(skipped, memory.size() - skipped));
}

}  // namespace tenure
