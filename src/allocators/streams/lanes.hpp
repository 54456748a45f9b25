// Which stream has which lane, and what both interfaces of the stream arenas have in common.
//
// Thread-safe. Its own lock is taken to open or close a lane, and to be sure that a stream has
// none. That may happen while a lane is locked, and never the other way round.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "allocators/streams/lane.hpp"
#include "allocators/streams/lane_table.hpp"
#include "core/fork_guard.hpp"

namespace tenure::scratch {

// A locked lane, or none.
using Held = std::unique_lock<Lane>;

class Lanes {
 public:
  static constexpr int number_bits = 20;  // lanes count from 1

  Lanes(std::shared_ptr<Source> source, const StreamArenasOptions& options);

  Commons& commons() noexcept { return commons_; }
  const Commons& commons() const noexcept { return commons_; }

  bool inherited() const noexcept { return fork_.inherited(); }
  void refuse_if_inherited() const;

  // Probably the stream's lane. Null does not prove that it has none.
  Lane* guess(Stream stream) const noexcept { return by_stream_.find(stream.handle); }

  Held hold(Stream stream) const noexcept;
  Held hold_number(std::uint64_t number) const noexcept;  // open or not

  // False if the stream has a lane already.
  bool try_open(Stream stream);
  void close(Lane& held) noexcept;

  // Calls `visit(lane)` for each open lane, holding one at a time.
  template <typename Visitor>
  void visit(Visitor visit) const {
    for (std::uint64_t number = 1; const Held held = hold_number(number); ++number) {
      if (held.mutex()->is_open()) {
        visit(*held.mutex());
      }
    }
  }

  std::vector<Stream> streams() const;
  std::string name() const;
  std::size_t capacity() const noexcept;
  Stats stats(const Tally& live) const;
  void check() const;
  OutOfMemory explain(std::size_t size, Stream stream, Refusal refusal) const;

 private:
  LaneTable by_stream_;
  LaneTable by_number_;  // it only grows, so every read is right
  Commons commons_;
  ForkGuard fork_;
  mutable Lock lock_;
  std::vector<std::unique_ptr<Lane>> all_;
  std::vector<Lane*> closed_;  // with room for all
};

}  // namespace tenure::scratch
