// Who keeps memory alive. Views and exports share one `Memory`, which is freed with the last of
// them, so closing an object only ever drops a reference.
//
// Each memory has a stream, after whose work it is ready and on which it is freed. Any thread may
// read that, and drop a `Memory` or a `MemoryLease`. All else needs the interpreter's lock.
// Borrowed memory also has lenders, whose streams are joined with that one around each use.
#pragma once

#include <atomic>
#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>

#include "arguments.hpp"
#include "layout.hpp"
#include "lenders.hpp"
#include "tenure/storage.hpp"

namespace tenure::python {

using StreamOwners = std::map<Stream, Kept>;

void remember(StreamOwners& owners, const OwnedStream& stream);

// Memory that can be taken back from its views, as by a reset, though never from a lease.
struct Term {
  std::atomic<std::size_t> leases{0};
  bool over = false;
};

class TermLease {
 public:
  explicit TermLease(std::shared_ptr<Term> term) noexcept;  // which may be null
  TermLease(const TermLease& other) noexcept : TermLease(other.term_) {}
  TermLease& operator=(const TermLease&) = delete;
  ~TermLease();

 private:
  std::shared_ptr<Term> term_;
};

// Thrown by a call that would end a term with leases.
class InUse : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class Memory {
 public:
  // It keeps alive what `bytes` does.
  Memory(View bytes, const OwnedStream& stream);
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  virtual ~Memory() = default;

  Place place() const noexcept { return bytes_.place(); }
  std::size_t size() const noexcept { return bytes_.size(); }

  // Throws if they may not be touched now.
  virtual View bytes() const { return bytes_; }

  Stream stream() const noexcept { return {stream_.load()}; }
  virtual void set_stream(const OwnedStream& stream);

  // Whether its allocator will wait for that stream too, before it reuses the memory.
  virtual bool follows(Stream /*stream*/) const { return false; }

  // Whether the caller has named any such stream, and so has taken it on to name them all.
  virtual bool follows_any() const { return false; }

  // For a part of borrowed memory. On the default stream, the caller has chosen none.
  void inherit(const Lenders& of_whole);

  // Throws `not_accessible` if a resize has moved the tensor that it was borrowed from.
  void require_unmoved() const;

  bool read_only;
  std::shared_ptr<Term> term;      // null if it is never taken back
  std::shared_ptr<Term> tag_term;  // its leases keep its tag from being paused

  Lenders lenders;
  Kept has_moved;             // for a borrowed tensor that can be resized: a function that tells
  bool stream_chosen = true;  // by the caller, who then answers for lenders that name none

 protected:
  // For a destructor that frees the bytes: their descriptors must end first.
  void let_go() noexcept { bytes_ = bytes_.region(); }

  StreamOwners streams_;

 private:
  View bytes_;
  std::atomic<std::uint64_t> stream_;
};

// Held by an export, and by a call that uses the bytes without the interpreter's lock.
class MemoryLease {
 public:
  explicit MemoryLease(std::shared_ptr<Memory> memory) noexcept
      : memory_(std::move(memory)), term_(memory_->term), tag_term_(memory_->tag_term) {}

  Memory* operator->() const noexcept { return memory_.get(); }

 private:
  std::shared_ptr<Memory> memory_;
  TermLease term_;
  TermLease tag_term_;
};

// Bytes that are ready for work on `stream`. The lenders must `follow` whatever is left queued.
struct Access {
  MemoryLease memory;
  View bytes;
  Stream stream = memory->stream();  // a lender's instead, while that is capturing
  LentStreams lent{};
};

void require_writable(const Access& target);

// Behind `tenure.View`.
class ViewObject {
 public:
  explicit ViewObject(const std::shared_ptr<Memory>& memory);
  ViewObject(std::shared_ptr<Memory> memory, std::size_t offset, ArrayLayout layout);

  // These throw `invalid_argument` once it is closed.
  const std::shared_ptr<Memory>& memory() const;
  Access access() const;
  View bytes() const;  // only to describe them
  ViewObject part(std::size_t offset, ArrayLayout layout) const;

  // For a consumer that holds this object and never says when it is done: the memory stays until
  // the object goes, closed or not.
  void pin();

  // The same, where the consumer may queue work on any stream.
  void pin_for_device();

  void close() noexcept { const auto dropped = std::exchange(memory_, nullptr); }
  bool closed() const noexcept { return !memory_ || (memory_->term && memory_->term->over); }

  Place place() const noexcept { return place_; }
  std::size_t offset() const noexcept { return offset_; }  // in its memory
  std::size_t size() const noexcept { return size_; }
  const ArrayLayout& layout() const noexcept { return layout_; }

  // In bytes. It lasts as long as the object.
  const std::vector<std::int64_t>& strides();

 private:
  std::shared_ptr<Memory> memory_;
  std::optional<MemoryLease> pin_;
  std::shared_ptr<void> device_pin_;
  Place place_;
  std::size_t offset_;
  std::size_t size_;
  ArrayLayout layout_;
  std::vector<std::int64_t> strides_;
};

// Memory that is no allocator's block: a source's, a file's or a borrowed tensor's.
class StorageMemory final : public Memory {
 public:
  StorageMemory(Storage owned, const OwnedStream& stream)
      : Memory(owned.view(), stream), storage(std::move(owned)) {}

  Storage storage;
};

// Behind `tenure.Storage`.
class StorageObject : public ViewObject {
 public:
  explicit StorageObject(Storage storage);
  StorageObject(Storage storage, ArrayLayout layout, const OwnedStream& stream, bool read_only);

  std::shared_ptr<const Storage> storage() const;
};

// The view's bytes, idle, for an allocator to divide. Throws `read_only`.
Storage lend(const ViewObject& view);

// Whoever works on the view's bytes after they were lent. Empty where no device can reach them.
Lenders lenders_of(const ViewObject& view);

// The same for what `to_source` takes.
Lenders lenders_of_source(nb::handle source);

// Whether a call on so many bytes is worth giving up the interpreter's lock for. Taking that back
// from a busy thread costs milliseconds.
bool may_take_long(Place place, std::size_t size) noexcept;

// Work on another stream joins each memory's own at both ends, so that stays the one to wait for.
template <typename Work>
void run_on(Stream stream, std::initializer_list<const Access*> accesses, Work work) {
  bool slow = false;
  for (const Access* access : accesses) {
    slow = slow || may_take_long(access->bytes.place(), access->bytes.size());
  }
  unlocked(
      [&] {
        for (const Access* access : accesses) {
          order_streams(access->bytes.place(), access->stream, stream);
        }
        work();
        for (const Access* access : accesses) {
          order_streams(access->bytes.place(), stream, access->stream);
          access->lent.follow(access->bytes.place(), access->stream);
        }
      },
      slow);
}

}  // namespace tenure::python
