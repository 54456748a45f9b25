// Memory that a feature has taken from the pool and maps at addresses of its own: that of a graph,
// or of a growing buffer. Everything needs the pool's lock.
//
// Pages that a range no longer needs are *surplus*. They cannot be unmapped while queued work may
// use them, so they wait for the range's marks, and go back when the pool next looks for memory.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "allocators/pool/core.hpp"
#include "allocators/pool/features/alias_mapping.hpp"
#include "allocators/pool/features/saved_bytes.hpp"

namespace tenure::pool {

class PrivateRange {
 public:
  PrivateRange(Space& space, std::string_view its_tag) noexcept : tag(its_tag), space_(space) {}
  PrivateRange(const PrivateRange&) = delete;
  PrivateRange& operator=(const PrivateRange&) = delete;
  virtual ~PrivateRange() = default;

  virtual std::size_t held_bytes() const noexcept {
    return mapping ? mapping->filled_pages() * page_size() : 0;
  }

  // Its live bytes that are in no block of the pool's table.
  virtual std::vector<Range> own_blocks() const { return {}; }

  virtual bool empty() const noexcept { return held_bytes() == 0; }
  virtual std::size_t surplus_bytes() const = 0;
  virtual void drop_surplus() = 0;
  virtual void check() const = 0;

  // The live bytes count as the pool's, unless the range is paused.
  std::size_t live() const noexcept { return live_; }
  bool paused() const noexcept { return paused_; }
  void set_live(std::size_t bytes) noexcept { recount(bytes, paused_); }
  void set_paused(bool paused) noexcept { recount(live_, paused); }

  const std::string_view tag;
  std::unique_ptr<AliasMapping> mapping;
  Marks marks;
  std::size_t live_blocks = 0;
  bool may_have_surplus = false;
  bool closed = false;  // it is destroyed once it is empty

  // While it is paused.
  std::vector<PageRun> paused_runs;
  std::vector<SavedBytes> saved;

 protected:
  Space& space() const noexcept { return space_; }
  std::size_t page_size() const noexcept { return space_.source.traits().page_size; }

 private:
  void recount(std::size_t bytes, bool paused) noexcept;

  Space& space_;
  std::size_t live_ = 0;
  bool paused_ = false;
};

// All of a pool's private ranges, by the ids that their public objects hold.
class PrivateRanges final : public Feature {
 public:
  explicit PrivateRanges(Core& core) noexcept : core_(core) {}

  std::uint64_t add(std::unique_ptr<PrivateRange> range);

  // Gives the id to another range. The first stays until it is empty.
  void replace(std::uint64_t id, std::unique_ptr<PrivateRange> range);

  template <typename Kind>
  Kind* find(std::uint64_t id) const noexcept {
    const auto entry = all_.find(id);
    return entry != all_.end() ? static_cast<Kind*>(entry->second.get()) : nullptr;
  }

  template <typename Visitor>
  void visit(Visitor visit) const {
    for (const auto& entry : all_) {
      visit(*entry.second);
    }
  }

  // Some range may have surplus now.
  void note_surplus() noexcept { any_surplus_ = true; }

  // The same, taking it back at once where that works. With `wait` it first waits for the device,
  // unless that would end a capture. What is left goes back when the memory is needed.
  void collect_surplus(Guard& guard, bool wait = false) noexcept;

  // Takes back the surplus that nothing uses any more, and requires the marks of the rest.
  bool reclaim() override;
  bool admit(std::size_t rounded, bool routed) override;
  void on_release(BlockRecord& record) noexcept override {
    any_surplus_ = any_surplus_ || record.block.extent.owner != nullptr;
  }

  const PrivateRange* growing = nullptr;  // this one keeps its surplus

 private:
  Core& core_;
  std::map<std::uint64_t, std::unique_ptr<PrivateRange>> all_;
  std::uint64_t last_id_ = 0;
  bool any_surplus_ = false;
};

}  // namespace tenure::pool
