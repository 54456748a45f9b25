// Takes the memory from under everything that has one tag, and puts new memory there.
//
// The caller holds the pool's lock and has waited for the device. Each changes all or nothing.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "allocators/pool/ledger.hpp"

namespace tenure::pool {

class TagGroup {
 public:
  // Those with the tag that are in the state `paused`.
  TagGroup(Space& space, Ledger& ledger, Tenants& tenants, std::string_view tag, bool paused);

  std::size_t bytes() const noexcept { return bytes_; }  // of its live blocks
  bool empty() const noexcept { return notes_.empty() && members_.empty(); }

  void pause(PauseMode mode);
  bool try_resume();

 private:
  PageSupply& supply() const noexcept { return *space_.backing().supply(); }
  std::vector<PageRun> pages_of_blocks() const;
  void refuse_registered() const;
  void save();
  void forget_saved() noexcept;
  void unmap() noexcept;
  bool try_map(const std::vector<PageRun>& pages);

  Space& space_;
  Ledger& ledger_;
  Tenants& tenants_;
  std::string_view tag_;
  std::vector<Note*> notes_;
  std::vector<Tenant*> members_;
  std::size_t bytes_ = 0;
};

}  // namespace tenure::pool
