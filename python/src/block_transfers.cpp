// `tenure.BlockTransfer`, and `BlockStore.save` and `load`.
//
// The library's threads never need the interpreter's lock: only a transfer's handle holds the
// tensors, and an event loop is woken through a descriptor.
#include <sys/eventfd.h>
#include <unistd.h>

#include "bindings.hpp"
#include "store_object.hpp"

namespace tenure::python {
namespace {

class BlockTransferObject {
 public:
  struct Needs {
    nb::object store;  // until the transfer is seen to be done, since dropping a store closes it
    nb::object layout;
    OwnedStream stream;
  };

  BlockTransferObject(Needs needs, std::unique_ptr<BlockTransfer> transfer) noexcept
      : needs_(std::move(needs)), transfer_(std::move(transfer)) {}
  BlockTransferObject(BlockTransferObject&&) noexcept = default;
  BlockTransferObject& operator=(BlockTransferObject&&) = delete;

  ~BlockTransferObject() {
    if (is_under_way()) {
      wait_in_destructor([&] { transfer_->wait(); });
    }
    if (is_under_way()) {  // Ctrl-C has ended that wait
      wait_in_destructor([&] { transfer_->cancel(); });
    }
  }

  BlockTransfer& transfer() const noexcept { return *transfer_; }

  bool done() {
    const bool is_done = transfer_->done();
    if (is_done) {
      const nb::object dropped = std::move(needs_.store);
    }
    return is_done;
  }

  bool wait(std::optional<double> timeout) {
    const auto patience = timeout ? std::optional(to_timeout(*timeout)) : std::nullopt;
    unlocked([&] { transfer_->wait(patience); }, !transfer_->done());
    return done();
  }

  void wait_for_layer(const IndexArgument& layer, const StreamArgument& stream) const {
    const std::size_t number = to_whole_number(layer, "a layer");
    const auto& layout = nb::cast<const LayoutObject&>(needs_.layout);
    const OwnedStream waiting =
        stream.is_none() ? layout.lenders().first_stream() : to_stream(stream);
    unlocked([&] { transfer_->wait_for_layer(number, waiting.stream); }, !transfer_->done());
  }

  void cancel() {
    unlocked([&] { transfer_->cancel(); }, !transfer_->done());
    done();
  }

 private:
  bool is_under_way() const noexcept {
    try {
      return transfer_ && !transfer_->done();
    } catch (const Error&) {  // it is the parent process's
      return false;
    }
  }

  Needs needs_;  // they outlast the transfer
  std::unique_ptr<BlockTransfer> transfer_;
};

// An eventfd that becomes readable when one of the transfers that it watches is done.
class Wakeup {
 public:
  Wakeup() {
    const int opened = ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (opened < 0) {
      PyErr_SetFromErrno(PyExc_OSError);
      throw nb::python_error();
    }
    descriptor_ = {new int(opened), [](const int* descriptor) {
                     ::close(*descriptor);
                     delete descriptor;
                   }};
  }

  int fileno() const noexcept { return *descriptor_; }

  void watch(const BlockTransferObject& watched) const {
    watched.transfer().when_done([descriptor = descriptor_] { ::eventfd_write(*descriptor, 1); });
  }

 private:
  std::shared_ptr<const int> descriptor_;  // a transfer may end after its waiter has gone
};

std::vector<std::size_t> to_block_ids(nb::handle blocks) {
  const nb::tuple items = to_items(blocks, "block ids");
  std::vector<std::size_t> ids;
  ids.reserve(items.size());
  for (const nb::handle id : items) {
    ids.push_back(to_whole_number(id, "a block id"));
  }
  return ids;
}

// The one that was given, or else one that comes after all the work of the tensors' owners.
OwnedStream stream_of_transfer(const LayoutObject& layout, nb::handle given) {
  if (!given.is_none()) {
    return to_stream(given);
  }
  LentStreams lent = layout.lenders().ask(Stream{});
  if (lent.unknown || lent.known.empty()) {
    lent.add({});
  }
  unlocked([&] { lent.lead(layout.place(), lent.known.front().stream); }, lent.known.size() > 1);
  return lent.known.front();
}

// `start` takes the store, the keys, the block ids and the stream.
template <typename Start>
BlockTransferObject start_transfer(const StoreObject& self, nb::handle keys,
                                   const LayoutObject& layout, nb::handle blocks, nb::handle stream,
                                   Start start) {
  const std::vector<Key> names = to_keys(keys);
  const std::vector<std::size_t> ids = to_block_ids(blocks);
  layout.tensors.require_unmoved();
  BlockTransferObject::Needs needs{nb::find(self), nb::find(layout),
                                   stream_of_transfer(layout, stream)};
  const std::shared_ptr<BlockStore> store = self.state();
  std::unique_ptr<BlockTransfer> transfer;
  {
    const Unlocked guard(may_take_long(layout.place(), 0));
    transfer = std::make_unique<BlockTransfer>(start(*store, names, ids, needs.stream.stream));
  }
  return {std::move(needs), std::move(transfer)};
}

BlockTransferObject save_blocks(const StoreObject& self, const Namespace& space,
                                const KeysArgument& keys, const LayoutObject& layout,
                                const IndicesArgument& blocks, const KeyArgument& parent,
                                bool chained, const StreamArgument& stream) {
  const std::optional<Key> before = to_parent(parent);
  return start_transfer(self, keys, layout, blocks, stream,
                        [&](BlockStore& store, const auto& names, const auto& ids, Stream after) {
                          return store.save(space, names, layout, ids, {before, chained, after});
                        });
}

BlockTransferObject load_blocks(const StoreObject& self, const Namespace& space,
                                const KeysArgument& keys, const LayoutObject& layout,
                                const IndicesArgument& blocks, const StreamArgument& stream) {
  return start_transfer(self, keys, layout, blocks, stream,
                        [&](BlockStore& store, const auto& names, const auto& ids, Stream after) {
                          return store.load(space, names, layout, ids, {after});
                        });
}

nb::object await_transfer(nb::handle self) {
  const nb::object until_done = nb::module_::import_("tenure._awaiting").attr("until_done");
  return call_back(attribute_of(call_back(until_done, nb::make_tuple(self)), "__await__"));
}

nb::str describe_transfer(const BlockTransferObject& self) {
  const BlockTransfer& transfer = self.transfer();
  return nb::str("<tenure.BlockTransfer of {} blocks, {}, {} failed>")
      .format(transfer.statuses().size(), transfer.done() ? "done" : "under way",
              transfer.failed().size());
}

void bind_block_status(nb::module_& module) {
  nb::enum_<BlockStatus>(module, "BlockStatus", "What became of a block of a put, save or load.")
      .value("PENDING", BlockStatus::pending)
      .value("DONE", BlockStatus::done)
      .value("ALREADY_STORED", BlockStatus::already_stored)
      .value("NO_ROOM", BlockStatus::no_room)
      .value("MISSING", BlockStatus::missing)
      .value("FAILED", BlockStatus::failed)
      .value("CANCELLED", BlockStatus::cancelled);
}

}  // namespace

void bind_block_transfers(nb::module_& module, nb::class_<StoreObject>& store) {
  using Self = const BlockTransferObject&;
  bind_block_status(module);
  nb::class_<BlockTransferObject>(module, "BlockTransfer",
                                  "A save or a load. Dropping it waits until it is done.")
      .def("done", &BlockTransferObject::done, "Whether it has ended, well or badly.")
      .def("wait", &BlockTransferObject::wait, "timeout"_a = nb::none(),
           "Whether it is done, after waiting up to so many seconds.")
      .def("__await__", await_transfer,
           nb::sig("def __await__(self) -> collections.abc.Generator[object, None, BlockTransfer]"),
           "For asyncio. Cancelling the task cancels the transfer.")
      .def("wait_for_layer", &BlockTransferObject::wait_for_layer, "layer"_a,
           "stream"_a = nb::none(), "Makes this layer of a load ready for work on the stream.")
      .def("cancel", &BlockTransferObject::cancel,
           "Once it returns, the transfer is done and touches the tensors no more.")
      .def_prop_ro(
          "statuses", [](Self self) { return self.transfer().statuses(); }, "One for each key.")
      .def_prop_ro(
          "failed", [](Self self) { return self.transfer().failed(); },
          "The block ids that are neither pending, done nor already stored.")
      .def_prop_ro(
          "bytes", [](Self self) { return self.transfer().bytes(); },
          "Of the blocks that are done.")
      .def_prop_ro(
          "seconds",
          [](Self self) {
            return std::chrono::duration<double>(self.transfer().elapsed()).count();
          },
          "From the call until it was done, or until now.")
      .def_prop_ro(
          "error", [](Self self) { return to_text(self.transfer().error()); },
          "The cause of the first block whose status is FAILED; otherwise empty.")
      .def("__repr__", describe_transfer);

  nb::class_<Wakeup>(module, "Wakeup", "An eventfd by which transfers wake an event loop.")
      .def(nb::init())
      .def("fileno", &Wakeup::fileno)
      .def("watch", &Wakeup::watch, "transfer"_a);

  store
      .def("save", save_blocks, "space"_a, "keys"_a, "layout"_a, "blocks"_a, nb::kw_only(),
           "parent"_a = nb::none(), "chained"_a = true, "stream"_a = nb::none(),
           "Starts to store block `blocks[i]` of the layout under `keys[i]`.")
      .def("load", load_blocks, "space"_a, "keys"_a, "layout"_a, "blocks"_a, nb::kw_only(),
           "stream"_a = nb::none(), "Starts to copy `keys[i]` to block `blocks[i]` of the layout.");
}

}  // namespace tenure::python
