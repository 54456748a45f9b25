// The live blocks that the fast paths cannot free, and what their free has to do.
//
// A block gets a note when it has a tag, is used on a second stream, is needed by a graph, or is
// known by a pointer that the heap's index cannot hold. A note outlasts its block while a graph
// needs the bytes. Everything needs the pool's lock, and no lane may hold the block.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>
#include <thread>
#include <unordered_map>
#include <vector>

#include "allocators/pool/tenants.hpp"

namespace tenure::pool {

struct LiveBlock {
  Lot lot;
  std::uint32_t tag = 0;  // of its token

  std::size_t size() const noexcept { return lot.range.size - padding_of(tag); }
};

struct Note {
  struct Need {
    Graph* graph = nullptr;
    std::uint64_t capture = 0;  // the first that used the block
  };

  struct User {
    Stream stream;
    std::thread::id thread;  // if the stream is that thread's own

    friend bool operator==(const User&, const User&) = default;
  };

  LiveBlock block;
  std::string_view tag{};
  std::vector<User> users{};  // to be marked at the free
  Marks marks{};
  std::vector<Need> needs{};
  bool shared = false;    // with some stream that is not among `users`
  bool stranded = false;  // a graph may need it, and the heap could not remember which
  bool freed = false;
  bool paused = false;
  std::optional<SavedBytes> saved{};
};

class Ledger {
 public:
  Ledger(Space& space, Tenants& tenants) noexcept : space_(space), tenants_(tenants) {}

  // Makes a lot live, or gives it back and throws. For a pointer, the index must be prepared.
  void add(const LiveBlock& block, Key key, std::string_view tag);

  std::optional<LiveBlock> find(Block block) const noexcept;
  std::optional<LiveBlock> find(Address address) const noexcept;

  void mark_used(const LiveBlock& block, Stream stream);
  void free(const LiveBlock& block, Stream stream) noexcept;

  // Marks a stream now for every block that it uses, since it will not last.
  void forget_stream(Stream stream) noexcept;

  // The graph needs no block any more, or none for the sake of its latest capture.
  void drop_needs(Graph& graph, bool of_latest_capture, Mark last_launch) noexcept;

  void set_paused(Note& note, bool paused) noexcept;

  template <typename Visitor>
  void visit(Visitor visit) {
    for (auto& entry : notes_) {
      visit(entry.second);
    }
  }

 private:
  Note& note_of(const LiveBlock& block);
  void add_need(Note& note, Graph& graph, Stream stream);
  void add_need(Note& note, Graph& graph);
  Note::User user_of(Stream stream) const noexcept;
  void add_user(Note& note, Stream stream, bool frees = false) noexcept;
  void count(const LiveBlock& block, bool freed, bool paused, bool adding) noexcept;
  void release(Note& note, std::optional<Stream> sole_user) noexcept;

  Space& space_;
  Tenants& tenants_;
  std::unordered_map<Address, Note> notes_;
};

}  // namespace tenure::pool
