// The dry run: an allocator that passes everything on, and counts allocations and frees as time.
#include <mutex>
#include <unordered_map>

#include "base/undo.hpp"
#include "core/wrapper.hpp"
#include "os/lock.hpp"
#include "tenure/plan.hpp"
#include "tenure/pool.hpp"
#include "tenure/sim.hpp"

namespace tenure {
namespace {

class LifetimeLog final : public Wrapper<PlanRecorder> {
 public:
  LifetimeLog(std::shared_ptr<Allocator> allocator, std::size_t alignment)
      : Wrapper(std::move(allocator)), alignment_(alignment) {}

  std::vector<Lifetime> buffers() const override {
    const std::lock_guard guard(lock_);
    std::vector<Lifetime> all = buffers_;
    for (Lifetime& buffer : all) {
      buffer.upper = std::min(buffer.upper, now_ + 1);
    }
    return all;
  }

  Block try_allocate(std::size_t size, Stream stream) override {
    const Block block = inner().try_allocate(size, stream);
    if (block) {
      Undo give_back([&] { inner().free(block, stream); });
      const std::lock_guard guard(lock_);
      buffers_.push_back({now_, std::numeric_limits<std::int64_t>::max(), size, alignment_});
      Undo forget([&] { buffers_.pop_back(); });
      live_[block.address] = {block.token, buffers_.size() - 1};
      ++now_;
      forget.dismiss();
      give_back.dismiss();
    }
    return block;
  }

  // The end is noted first, since another thread may get the address as soon as it is free.
  bool free(Block block, Stream stream) noexcept override {
    {
      const std::lock_guard guard(lock_);
      const auto entry = live_.find(block.address);
      if (entry != live_.end() && entry->second.token == block.token) {
        buffers_[entry->second.index].upper = now_++;
        live_.erase(entry);
      }
    }
    return inner().free(block, stream);
  }

 private:
  struct Live {
    std::uint64_t token = 0;
    std::size_t index = 0;
  };

  std::size_t alignment_;
  mutable Lock lock_;
  std::int64_t now_ = 0;
  std::vector<Lifetime> buffers_;
  std::unordered_map<Address, Live> live_;
};

}  // namespace

std::shared_ptr<PlanRecorder> plan_recorder(std::shared_ptr<Allocator> inner,
                                            std::size_t alignment) {
  if (alignment == 0) {
    throw Error(ErrorCode::invalid_configuration, "the alignment of a plan's buffers cannot be 0");
  }
  return std::make_shared<LifetimeLog>(
      inner ? std::move(inner) : std::make_shared<Pool>(sim_source()), alignment);
}

}  // namespace tenure
