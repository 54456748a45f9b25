// Pins the storages that PyTorch's operators and Python's callers use. A failure cannot be raised
// from here, so the storages then stay where they are, which is always safe.
#include <algorithm>
#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "adapters/offload_api.hpp"
#include "adapters/tensors/movable_tensors.hpp"
#include "adapters/tensors/native_callers.hpp"
#include "adapters/tensors/observation.hpp"
#include "adapters/torch_cuda/torch_devices.hpp"

namespace tenure::adapters {

// Not thread-safe. The caller of `begin` and `add` keeps their operands alive during the call.
class OperandPins {
 public:
  void begin(MovableTensors& place, std::uint64_t signature, std::span<const TorchOperand> operands,
             Placement placement);
  void add(MovableTensors& place, const TorchOperand& operand);
  void end(bool stay) noexcept;

  void wait_for_moves() const {
    for (const Pin& pin : pins_) {
      pin.scheduler->wait_for_move(*pin.block, Stream::from_pointer(pin.stream.handle));
    }
  }

  bool empty() const noexcept { return pins_.empty(); }

 private:
  struct Pin {
    offload::Scheduler* scheduler = nullptr;
    offload::BlockRef block;
    std::shared_ptr<offload::Owner> owner;
    TorchStream stream;
  };

  static void unpin(const Pin& pin, bool stay) noexcept;

  void push(MovableTensors& place, const offload::BlockRef& block, TorchStream stream) noexcept {
    pins_.push_back({&place.scheduler(), block, block->owner, stream});
  }

  // So that nothing can fail between pinning and remembering it.
  void make_room(std::size_t count) {
    if (pins_.capacity() - pins_.size() < count) {
      pins_.reserve(2 * pins_.size() + count + 4);
    }
  }

  std::vector<Pin> pins_;
};

namespace {

std::atomic<const NativeCallers*> native_callers = nullptr;

const TorchOffloadShim& offload_shim() noexcept {
  return Observation::get().shim();
}

// Null if it does not offload PyTorch's tensors.
MovableTensors* place_of(int device) noexcept {
  return device == MovableTensors::host || serves_torch_cuda() ? MovableTensors::find(device)
                                                               : nullptr;
}

TorchStream stream_of(const MovableTensors& place) {
  return place.device() == MovableTensors::host ? TorchStream{}
                                                : current_torch_stream(place.device());
}

Access access_of(const TorchOperand& operand) noexcept {
  return operand.is_written || operand.is_fresh ? Access::write : Access::read;
}

// An operand that cannot be read back raises the cause from then on.
void pin_readable(offload::Scheduler& scheduler, std::uint64_t signature,
                  std::span<const offload::Operand> operands, Stream stream, bool fetch) {
  for (;;) {
    try {
      return scheduler.pin(signature, operands, stream, fetch);
    } catch (const offload::UnreadableBlock& error) {
      scheduler.leave_in_place(*error.block, true);
      const std::string reason =
          std::string("Tenure: this tensor was offloaded and is lost: ") + error.what();
      offload_shim().invalidate(static_cast<StorageOwner&>(*error.block->owner).storage(),
                                reason.c_str());
    }
  }
}

// Runs `action` on the pins, which are made if need be.
template <typename Action>
OperandPins* with_pins(OperandPins* pins, std::span<const TorchOperand> operands,
                       Action action) noexcept {
  OperandPins fresh;
  const bool done = succeeds([&] {
    action(pins != nullptr ? *pins : fresh);
    if (!fresh.empty()) {
      pins = std::make_unique<OperandPins>(std::move(fresh)).release();
    }
  });
  if (!done) {
    fresh.end(true);
    for (const TorchOperand& operand : operands) {
      if (MovableTensors* const place = place_of(operand.device)) {
        place->leave_storage_in_place(offload_shim(), operand.storage);
      }
    }
  }
  return pins;
}

}  // namespace

void OperandPins::begin(MovableTensors& place, std::uint64_t signature,
                        std::span<const TorchOperand> operands, Placement placement) {
  const TorchStream stream = stream_of(place);
  std::vector<offload::Operand> known;
  for (const TorchOperand& operand : operands) {
    if (operand.device != place.device()) {
      continue;
    }
    make_room(operands.size());
    if (!operand.is_large) {
      known.push_back(
          {nullptr, operand.slot, Access::read, reinterpret_cast<Address>(operand.storage)});
    } else if (const auto [block, is_new] = place.look_up(offload_shim(), operand.storage); block) {
      // Its first pin goes at once, or a block that has overflowed would not be fetched.
      if (is_new) {
        unpin({&place.scheduler(), block, block->owner, stream}, false);
      }
      known.push_back({block, operand.slot, access_of(operand), 0, operand.is_fresh});
    }
  }
  // An external stream may be gone before a copy is finished.
  bool fetch = placement != Placement::in_place && stream.is_permanent;
  if (fetch && placement == Placement::for_good && place.scheduler().is_crowded()) {
    fetch = false;
    for (const offload::Operand& operand : known) {
      succeeds([&] { place.scheduler().move_out(*operand.block); });
    }
  }
  pin_readable(place.scheduler(), signature, known, Stream::from_pointer(stream.handle), fetch);
  for (const offload::Operand& operand : known) {
    if (operand.block) {
      push(place, operand.block, stream);
    }
  }
}

void OperandPins::add(MovableTensors& place, const TorchOperand& operand) {
  make_room(1);
  const TorchStream stream = stream_of(place);
  const auto [block, is_new] = place.look_up(offload_shim(), operand.storage);
  if (block && place.scheduler().pin_in_place({block, operand.slot, access_of(operand)},
                                              Stream::from_pointer(stream.handle), is_new)) {
    push(place, block, stream);
  }
}

// A block that stays keeps the pin of an external stream, so that nothing uses that stream later.
void OperandPins::unpin(const Pin& pin, bool stay) noexcept {
  if (!pin.owner) {
    return;  // it was freed as it was pinned
  }
  with_owner(*pin.owner, [&] {
    if (stay || !pin.stream.is_permanent) {
      pin.scheduler->leave_in_place(*pin.block, true);
    }
    if (pin.stream.is_permanent) {
      succeeds([&] { pin.scheduler->unpin(*pin.block, Stream::from_pointer(pin.stream.handle)); });
    }
  });
}

void OperandPins::end(bool stay) noexcept {
  for (const Pin& pin : pins_) {
    unpin(pin, stay);
  }
  pins_.clear();
}

TENURE_ADAPTERS_API void tenure_adapters_offload_attach(const TorchOffloadShim* shim) {
  succeeds([] {
    native_callers = native_callers != nullptr ? native_callers.load() : new NativeCallers;
  });
  Observation::get().attach(*shim);
}

TENURE_ADAPTERS_API OperandPins* tenure_adapters_offload_begin(std::uint64_t signature,
                                                               const TorchOperand* operands,
                                                               std::size_t count,
                                                               Placement placement) {
  Observation::get().note_operator();
  const std::span all(operands, count);
  return with_pins(nullptr, all, [&](OperandPins& pins) {
    MovableTensors::for_each([&](MovableTensors& place) {
      const auto is_here = [&](const TorchOperand& each) { return each.device == place.device(); };
      if (place.device() == MovableTensors::host ||
          (serves_torch_cuda() && std::any_of(all.begin(), all.end(), is_here))) {
        pins.begin(place, signature, all, placement);
      }
    });
  });
}

TENURE_ADAPTERS_API OperandPins* tenure_adapters_offload_add(OperandPins* pins,
                                                             const TorchOperand* operands,
                                                             std::size_t count) {
  const std::span all(operands, count);
  return with_pins(pins, all, [&](OperandPins& target) {
    for (const TorchOperand& operand : all) {
      if (MovableTensors* const place = place_of(operand.device)) {
        target.add(*place, operand);
      }
    }
  });
}

TENURE_ADAPTERS_API void tenure_adapters_offload_end(OperandPins* pins, bool stay) {
  if (const std::unique_ptr<OperandPins> owned{pins}) {
    owned->end(stay);
  }
}

TENURE_ADAPTERS_API bool tenure_adapters_offload_has_known_callers(const void* frame) {
  const NativeCallers* const callers = native_callers;
  return callers != nullptr && callers->are_known(frame);
}

// For _torch_offload_shim.py: ends the pins of storages whose addresses have left PyTorch. If the
// wait fails, so will the program's next call to the driver.
TENURE_ADAPTERS_API void tenure_adapters_offload_export(OperandPins* pins) {
  succeeds([&] { pins->wait_for_moves(); });
  tenure_adapters_offload_end(pins, true);
}

// For _torch_offload_addresses.py: whether a storage whose address is taken now goes to far memory.
TENURE_ADAPTERS_API bool tenure_adapters_offload_is_crowded() {
  bool is_crowded = false;
  MovableTensors::for_each(
      [&](const MovableTensors& place) { is_crowded |= place.scheduler().is_crowded(); });
  return is_crowded;
}

// For _torch_offload_groups.py: how many bytes of operands one operator should have at most,
// or 0 for any number.
TENURE_ADAPTERS_API std::size_t tenure_adapters_offload_operand_budget(int device) {
  const MovableTensors* const place = MovableTensors::find(device);
  if (place == nullptr) {
    return 0;
  }
  const std::size_t limit = place->scheduler().near().capacity();
  return place->scheduler().is_pressed() || place->scheduler().live_bytes() > limit / 2 ? limit / 16
                                                                                        : 0;
}

}  // namespace tenure::adapters
