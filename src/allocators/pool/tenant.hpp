// Something that holds whole pages of the pool for a purpose of its own: a graph's memory, or a
// buffer that grows. Everything needs the pool's lock.
//
// Pages that it no longer needs are *surplus*. They cannot be unmapped while queued work may use
// them, so they wait for `marks`, and go back when the pool next looks for memory.
#pragma once

#include <cstddef>
#include <memory>
#include <string_view>
#include <vector>

#include "allocators/pool/annex.hpp"
#include "allocators/pool/saved_bytes.hpp"

namespace tenure::pool {

class Tenant {
 public:
  Tenant(Space& space, std::string_view its_tag) noexcept : tag(its_tag), space_(space) {}
  Tenant(const Tenant&) = delete;
  Tenant& operator=(const Tenant&) = delete;
  virtual ~Tenant() = default;

  virtual std::size_t held_bytes() const noexcept {
    return annex ? annex->filled_pages() * page_size() : 0;
  }

  virtual bool empty() const noexcept { return held_bytes() == 0; }
  virtual std::size_t surplus_bytes() const = 0;
  virtual void drop_surplus() = 0;
  virtual void check() const = 0;

  // The pool's accounts follow these, unless it is paused.
  std::size_t live() const noexcept { return live_; }
  bool paused() const noexcept { return paused_; }
  void set_live(std::size_t bytes) noexcept { recount(bytes, paused_); }
  void set_paused(bool paused) noexcept { recount(live_, paused); }

  const std::string_view tag;
  std::unique_ptr<Annex> annex;
  Marks marks;
  std::size_t blocks = 0;    // live ones
  bool has_surplus = false;  // or may have
  bool closed = false;       // so it goes with its last page and block

  // While it is paused.
  std::vector<PageRun> paused_runs;
  std::vector<SavedBytes> saved;

 protected:
  Space& space() const noexcept { return space_; }
  std::size_t page_size() const noexcept { return space_.source.traits().page_size; }

 private:
  void recount(std::size_t bytes, bool paused) noexcept {
    const std::size_t change = (paused ? 0 : bytes) - (paused_ ? 0 : live_);  // may wrap
    space_.heap.live += change;
    space_.live_aside += change;
    live_ = bytes;
    paused_ = paused;
  }

  Space& space_;
  std::size_t live_ = 0;
  bool paused_ = false;
};

}  // namespace tenure::pool
