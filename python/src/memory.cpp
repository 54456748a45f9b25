#include "memory.hpp"

#include <utility>

namespace tenure::python {
namespace {

void join_lenders(Access& access) {
  const Place place = access.bytes.place();
  const bool chosen = access.memory->stream_chosen;
  const Lenders& lenders = access.memory->lenders;
  access.lent = chosen ? lenders.named() : lenders.ask(access.stream);
  for (const OwnedStream& lent : access.lent.known) {
    if (!chosen && !same_stream(lent.stream, access.stream) && is_capturing(place, lent.stream)) {
      access.stream = lent.stream;
    }
  }
  access.lent.keep_orderable(place, access.stream);
  access.lent.lead(place, access.stream);
}

// Nothing says on which stream the consumer worked, so the memory goes only once all are done.
struct DevicePin {
  explicit DevicePin(const std::shared_ptr<Memory>& pinned) : memory(pinned) {}

  ~DevicePin() {
    if (memory->follows_any()) {
      return;
    }
    const Unlocked guard;
    try {
      if (!is_capturing(memory->place(), memory->stream())) {
        synchronize(memory->place());
      }
    } catch (const std::exception&) {  // the process is exiting or forked, or the device is lost
    }
  }

  MemoryLease memory;
};

}  // namespace

void remember(StreamOwners& owners, const OwnedStream& stream) {
  if (stream.owner) {
    owners.emplace(stream.stream, stream.owner);
  }
}

Memory::Memory(View bytes, const OwnedStream& stream)
    : read_only(bytes.place().read_only()),
      bytes_(std::move(bytes)),
      stream_(stream.stream.handle) {
  remember(streams_, stream);
}

void Memory::inherit(const Lenders& of_whole) {
  if (!of_whole.empty()) {
    lenders = of_whole;
    stream_chosen = stream() != Stream{};
  }
}

void Memory::require_unmoved() const {
  if (has_moved && static_cast<bool>(nb::bool_(call_back(has_moved.get())))) {
    throw Error(ErrorCode::not_accessible,
                "the tensor was resized after it was borrowed; borrow it again");
  }
}

void Memory::set_stream(const OwnedStream& stream) {
  if (term) {
    refuse_argument("this memory cannot leave the stream that it was made for");
  }
  remember(streams_, stream);
  unlocked([&] { order_streams(place(), this->stream(), stream.stream); });
  stream_ = stream.stream.handle;
  stream_chosen = true;
}

TermLease::TermLease(std::shared_ptr<Term> term) noexcept : term_(std::move(term)) {
  if (term_) {
    ++term_->leases;
  }
}

TermLease::~TermLease() {
  if (term_) {
    --term_->leases;
  }
}

void require_writable(const Access& target) {
  if (target.memory->read_only) {
    throw Error(ErrorCode::read_only, to_string(target.bytes.region()) + " are read-only");
  }
}

ViewObject::ViewObject(const std::shared_ptr<Memory>& memory)
    : memory_(memory),
      place_(memory->place()),
      offset_(0),
      size_(memory->size()),
      layout_(ArrayLayout::of_bytes(size_)) {}

ViewObject::ViewObject(std::shared_ptr<Memory> memory, std::size_t offset, ArrayLayout layout)
    : memory_(std::move(memory)),
      place_(memory_->place()),
      offset_(offset),
      size_(layout.size()),
      layout_(std::move(layout)) {}

const std::shared_ptr<Memory>& ViewObject::memory() const {
  if (closed()) {
    refuse_argument(memory_ ? "the view is closed: a reset or a resize took its memory back"
                            : "the view is closed");
  }
  return memory_;
}

Access ViewObject::access() const {
  const MemoryLease lease(memory());
  Access access{lease, lease->bytes().subview(offset_, size_)};
  lease->require_unmoved();
  if (!lease->lenders.empty()) {
    join_lenders(access);
  }
  return access;
}

View ViewObject::bytes() const {
  const MemoryLease lease(memory());
  return lease->bytes().subview(offset_, size_);
}

ViewObject ViewObject::part(std::size_t offset, ArrayLayout layout) const {
  return {memory(), offset_ + offset, std::move(layout)};
}

void ViewObject::pin() {
  if (!pin_) {
    pin_.emplace(memory());
  }
}

void ViewObject::pin_for_device() {
  if (!device_pin_) {
    device_pin_ = std::make_shared<DevicePin>(memory());
  }
}

const std::vector<std::int64_t>& ViewObject::strides() {
  if (strides_.empty()) {
    strides_ = layout_.strides(layout_.type->size);
  }
  return strides_;
}

StorageObject::StorageObject(Storage storage)
    : ViewObject(make_slow<StorageMemory>(std::move(storage), OwnedStream{})) {}

StorageObject::StorageObject(Storage storage, ArrayLayout layout, const OwnedStream& stream,
                             bool read_only)
    : ViewObject(make_slow<StorageMemory>(std::move(storage), stream), 0, std::move(layout)) {
  memory()->read_only |= read_only;
}

std::shared_ptr<const Storage> StorageObject::storage() const {
  return {memory(), &static_cast<const StorageMemory&>(*memory()).storage};
}

Storage lend(const ViewObject& view) {
  const auto access = std::make_shared<Access>(view.access());
  if (access->memory->read_only) {
    throw Error(ErrorCode::read_only,
                to_string(access->bytes.region()) + " are read-only, so cannot be handed out");
  }
  unlocked([&] { synchronize(view.place(), access->stream); });
  return {access->bytes, access};
}

Lenders lenders_of(const ViewObject& view) {
  const std::shared_ptr<Memory>& memory = view.memory();
  if (!view.place().device_accessible()) {
    return {};
  }
  return memory->stream_chosen ? Lenders(memory) : memory->lenders;
}

bool may_take_long(Place place, std::size_t size) noexcept {
  return size > MiB || (place.has_bytes() && place.kind != Kind::host && place.kind != Kind::shm);
}

}  // namespace tenure::python
