// A block that can move, or has overflowed. The scheduler's lock protects all of it.
//
// The program sees it in one memory, near or far. It may have a *copy* in the other, finished or
// not. So a move has two steps: the copy starts in the background, and later the block *switches*
// to it. Until then the move can be dropped at no cost.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <set>
#include <vector>

#include "offload/far/far_memory.hpp"
#include "offload/use_history.hpp"
#include "tenure/allocator.hpp"

namespace tenure::offload {

// Holds a block's address for a program that does not announce every use, as a tensor's storage
// does. The block moves only while it is *watched*, and only if nobody has taken its address since.
class Owner {
 public:
  virtual ~Owner() = default;

  // These three and the destructor are called without the scheduler's lock.
  virtual bool may_switch_on_this_thread() noexcept = 0;
  virtual bool try_retain() noexcept = 0;  // false if it is being destroyed
  virtual void release() noexcept = 0;

  // These are called under the lock, while the scheduler or its caller keeps the owner alive.
  virtual bool try_watch() noexcept = 0;
  virtual bool unwatch() noexcept = 0;  // false if the address was taken meanwhile
  virtual void set_address(Address address, bool is_far) noexcept = 0;  // while it is not watched
};

struct ManagedBlock;

struct ByNextUse {
  bool operator()(const ManagedBlock* a, const ManagedBlock* b) const noexcept;
};

struct ByLastUse {
  bool operator()(const ManagedBlock* a, const ManagedBlock* b) const noexcept;
};

struct ManagedBlock : std::enable_shared_from_this<ManagedBlock> {
  Block id;  // as it was handed out
  std::size_t size = 0;
  bool is_live = true;

  bool is_far = false;
  bool has_overflowed = false;  // it has been used in far memory since it got there
  Block near;
  Address near_address = 0;  // inside `near`, and aligned for copies
  std::shared_ptr<FarBlock> far;
  std::shared_ptr<Transfer> transfer;  // to the copy, unless the block came from there
  Work copied_by = 0;                  // an estimate of when that is finished
  Fence arrival;                       // of its last move to near memory

  int claims = 0;      // the pins, and the calls that are about to pin it
  int pins = 0;        // each has been given the address
  bool stays = false;  // where it is, for good
  std::vector<Stream> users;

  std::shared_ptr<Owner> owner;
  bool is_watched = false;

  Trail trail;
  int scan_direction = 0;  // by last use, if a scan that was not predicted may reach it

  // For `IdleBlocks`. The nodes wait here while the block is in no set.
  std::set<ManagedBlock*, ByNextUse>* idle_set = nullptr;
  std::set<ManagedBlock*, ByNextUse>::node_type next_use_node;
  std::set<ManagedBlock*, ByLastUse>::node_type last_use_node;

  Address address() const noexcept { return is_far ? far->address() : near_address; }
  bool has_copy() const noexcept { return is_far ? static_cast<bool>(near) : far != nullptr; }
  bool is_idle() const noexcept { return is_live && claims == 0 && !stays; }

  Stream any_user() const noexcept { return users.empty() ? Stream{} : users.front(); }

  bool has_user(Stream stream) const noexcept {
    return std::find(users.begin(), users.end(), stream) != users.end();
  }

  void add_user(Stream stream) {
    if (!has_user(stream)) {
      users.push_back(stream);
    }
  }
};

}  // namespace tenure::offload
