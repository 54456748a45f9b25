#include <algorithm>
#include <string>

#include "dlpack_abi.hpp"
#include "exchange.hpp"

namespace tenure::python {
namespace {

[[noreturn]] void refuse_import(const std::string& reason) {
  refuse_argument("cannot borrow the tensor: " + reason);
}

Place place_of_device(int type, int index) {
  switch (type) {
    case dlpack::cpu:
      return {Kind::host};
    case dlpack::cuda:
      return {Kind::cuda, index};
    case dlpack::cuda_host:
      return {Kind::pinned};
    case dlpack::cuda_managed:
      return {Kind::unified, index};
    default:
      refuse_import("its DLPack device type, " + std::to_string(type) + ", is not CPU or CUDA");
  }
}

nb::object ask_for_capsule(nb::handle tensor, Stream stream) {
  nb::dict options;
  if (cuda_device_of(tensor)) {
    options["stream"] = std::max(stream, legacy_stream).handle;
  }
  nb::dict versioned;
  versioned.update(options);
  versioned["max_version"] = nb::make_tuple(dlpack::major, dlpack::minor);
  versioned["copy"] = false;
  const nb::object produce = attribute_of(tensor, "__dlpack__");
  try {
    return call_back(produce, {}, versioned);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) {
      throw;
    }
  }
  return call_back(produce, {}, options);  // it is older than version 1.0
}

template <typename Managed>
Foreign consume(nb::handle capsule, Managed* managed, std::uint64_t flags) {
  const dlpack::Tensor& given = managed->tensor;
  const std::size_t bits = std::size_t{given.bits} * given.lanes;
  if (bits % 8 != 0 && (flags & dlpack::padded) == 0) {
    refuse_import("its elements are not whole bytes");
  }
  if (given.ndim < 0 || (given.ndim != 0 && given.shape == nullptr)) {
    refuse_import("it has no shape");
  }
  Foreign foreign;
  foreign.tensor.data =
      reinterpret_cast<void*>(reinterpret_cast<Address>(given.data) + given.byte_offset);
  foreign.tensor.place = place_of_device(given.device_type, given.device_id);
  foreign.tensor.element_size = (bits + 7) / 8;
  foreign.tensor.shape.assign(given.shape, given.shape + given.ndim);
  if (given.strides != nullptr) {
    foreign.tensor.strides.assign(given.strides, given.strides + given.ndim);
  }
  foreign.type = given.lanes == 1 ? find_dlpack_type(given.code, bits) : nullptr;
  foreign.read_only = (flags & dlpack::read_only) != 0;

  // Through a capsule of our own, the deleter runs only while Python can still be entered.
  const nb::capsule owner(managed, [](void* pointer) noexcept {
    const nb::error_scope pending;
    if (auto* const self = static_cast<Managed*>(pointer); self->deleter != nullptr) {
      outlasting_exit([&] { self->deleter(self); });
    }
  });
  PyCapsule_SetName(capsule.ptr(), Managed::used_name);
  foreign.tensor.owner = keep(owner);
  return foreign;
}

template <typename Managed>
Managed* contents_of(nb::handle capsule) {
  return PyCapsule_IsValid(capsule.ptr(), Managed::name) != 0
             ? static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), Managed::name))
             : nullptr;
}

}  // namespace

std::optional<int> cuda_device_of(nb::handle producer) {
  const nb::object device = call_back(attribute_of(producer, "__dlpack_device__"));
  const Kind kind = place_of_device(nb::cast<int>(nb::int_(device[0])), 0).kind;
  if (kind != Kind::cuda && kind != Kind::unified) {
    return std::nullopt;
  }
  return nb::cast<int>(nb::int_(device[1]));
}

Foreign import_dlpack(nb::handle tensor, Stream stream) {
  const nb::object capsule =
      nb::isinstance<nb::capsule>(tensor) ? nb::borrow(tensor) : ask_for_capsule(tensor, stream);
  if (auto* const legacy = contents_of<dlpack::Legacy>(capsule)) {
    return consume(capsule, legacy, 0);
  }
  auto* const versioned = contents_of<dlpack::Versioned>(capsule);
  if (versioned == nullptr) {
    refuse_import("it is no DLPack capsule, or one that was used already");
  }
  if (versioned->major != dlpack::major) {
    refuse_import("it has DLPack version " + std::to_string(versioned->major));
  }
  return consume(capsule, versioned, versioned->flags);
}

}  // namespace tenure::python
