#include <memory>
#include <string>

#include "dlpack_abi.hpp"
#include "exchange.hpp"
#include "tenure/copy.hpp"
#include "tenure/spec.hpp"

namespace tenure::python {
namespace {

// What a consumer holds. Its deleter may run on any thread, and touches no Python object itself.
struct DlpackExport {
  DlpackExport(const Access& access, const ArrayLayout& layout)
      : memory(access.memory), lent(access.lent), shape(layout.shape), strides(layout.strides(1)) {}

  // The consumer's work may still be queued, and its stream may be gone unless it is the default.
  ~DlpackExport() {
    const bool joined = !consumer || same_stream(*consumer, memory->stream());
    if (joined && lent.known.empty() && !lent.unknown) {
      return;
    }
    const Unlocked guard;
    try {
      if (!joined && *consumer == legacy_stream) {
        order_streams(memory->place(), *consumer, memory->stream());
      } else if (!joined) {
        synchronize(memory->place());
      }
      lent.keep_orderable(memory->place(), memory->stream());
      lent.follow(memory->place(), memory->stream());
    } catch (const std::exception&) {  // the process is exiting or forked, or the device is lost
    }
  }

  MemoryLease memory;
  LentStreams lent;
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;
  std::optional<Stream> consumer;  // none if nothing has to wait for it
  dlpack::Legacy legacy;
  dlpack::Versioned versioned;
};

template <typename Managed>
nb::capsule wrap_export(std::unique_ptr<DlpackExport> owner, Managed& managed) {
  managed.context = owner.get();
  managed.deleter = [](Managed* self) { delete static_cast<DlpackExport*>(self->context); };
  PyObject* const capsule = PyCapsule_New(&managed, Managed::name, [](PyObject* self) {
    if (PyCapsule_IsValid(self, Managed::name) != 0) {  // a consumer renames it
      auto* const unused = static_cast<Managed*>(PyCapsule_GetPointer(self, Managed::name));
      unused->deleter(unused);
    }
  });
  if (capsule == nullptr) {
    throw nb::python_error();
  }
  static_cast<void>(owner.release());  // NOLINT(bugprone-unused-return-value): it is the capsule's
  return nb::steal<nb::capsule>(capsule);
}

[[noreturn]] void refuse_export(const std::string& reason) {
  throw nb::buffer_error(reason.c_str());
}

// Makes the memory ready for the consumer, and returns the stream that it will use.
std::optional<Stream> hand_over(const Access& access, int device_type,
                                std::optional<std::int64_t> wanted) {
  const Place place = access.bytes.place();
  if (wanted == dlpack::no_stream) {
    if (device_type != dlpack::cpu) {
      return std::nullopt;
    }
    wanted.reset();
  }
  if (wanted && (device_type == dlpack::cpu || *wanted <= 0)) {
    refuse_argument(device_type == dlpack::cpu
                        ? "DLPack takes no stream for host memory"
                        : "a DLPack stream is None, -1, 1 (the default), 2 or a handle, not " +
                              std::to_string(*wanted));
  }
  if (!place.device_accessible()) {
    return std::nullopt;
  }
  const Stream consumer = wanted ? Stream{static_cast<std::uint64_t>(*wanted)} : legacy_stream;
  const bool followed = access.memory->follows(consumer);
  unlocked([&] {
    if (!wanted && place.host_accessible()) {
      synchronize(place, access.stream);  // the consumer may be the host
    } else {
      order_streams(place, access.stream, consumer);
    }
  });
  return followed || device_type == dlpack::cpu ? std::nullopt : std::optional(consumer);
}

Access copy_for_export(const Access& original, Place place) {
  const auto memory = unlocked([&] {
    Storage storage = open_source(to_string(place))->allocate(original.bytes.size());
    const Stream stream = original.stream;
    copy(storage, original.bytes, stream);
    synchronize(place, stream);
    return make_slow<StorageMemory>(std::move(storage), OwnedStream{});
  });
  return {MemoryLease(memory), memory->bytes()};
}

}  // namespace

IntPair dlpack_device(Place place) {
  if (place.kind == Kind::cuda || place.kind == Kind::unified) {
    return {place.kind == Kind::cuda ? dlpack::cuda : dlpack::cuda_managed, place.index};
  }
  if (!place.host_accessible()) {
    refuse_export("DLPack has no device for " + to_string(place));
  }
  return {dlpack::cpu, 0};  // also for pinned memory, whose own type PyTorch refuses
}

nb::capsule export_dlpack(const ViewObject& view, const DlpackRequest& request) {
  const Place place = view.place();
  const IntPair device = request.device ? *request.device : dlpack_device(place);
  const bool to_host = device == IntPair{dlpack::cpu, 0};
  const bool also_is =
      (place.kind == Kind::pinned && device == IntPair{dlpack::cuda_host, 0}) ||
      (place.kind == Kind::unified && device == IntPair{dlpack::cuda, place.index});
  if (!to_host && !also_is && device != dlpack_device(place)) {
    refuse_export("memory on " + to_string(place) + " goes only to its own device, or the host");
  }
  const bool must_copy = to_host && !place.host_accessible();
  if (must_copy && request.copy == false) {
    refuse_export("the host cannot address " + to_string(place) + ", and copy is False");
  }
  const bool copies = must_copy || request.copy == true;
  const Access access =
      copies ? copy_for_export(view.access(), to_host ? Place{} : place) : view.access();
  const bool versioned = request.max_version && request.max_version->first >= dlpack::major;
  if (access.memory->read_only && !versioned) {
    refuse_export("the view is read-only, which DLPack can say only from version 1.0");
  }

  auto owner = std::make_unique<DlpackExport>(access, view.layout());
  owner->consumer = hand_over(access, device.first, request.stream);
  const DataType& type = *view.layout().type;
  const Address address = access.bytes.size() != 0 ? access.bytes.address() : 0;
  const dlpack::Tensor tensor{.data = reinterpret_cast<void*>(address),
                              .device_type = device.first,
                              .device_id = device.second,
                              .ndim = static_cast<std::int32_t>(owner->shape.size()),
                              .code = type.dlpack_code,
                              .bits = static_cast<std::uint8_t>(type.size * 8),
                              .shape = owner->shape.data(),
                              .strides = owner->strides.data()};
  DlpackExport& held = *owner;
  held.legacy.tensor = held.versioned.tensor = tensor;
  held.versioned.flags =
      (access.memory->read_only ? dlpack::read_only : 0) | (copies ? dlpack::copied : 0);
  return versioned ? wrap_export(std::move(owner), held.versioned)
                   : wrap_export(std::move(owner), held.legacy);
}

}  // namespace tenure::python
