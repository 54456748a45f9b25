// What only a `tenure.Storage` has: other libraries' handles, and so descriptors.
#include <string>

#include "bindings.hpp"
#include "memory.hpp"
#include "transfer_agent.hpp"

namespace tenure::python {
namespace {

class ObjectRegistration final : public Registration {
 public:
  explicit ObjectRegistration(nb::handle object) : handle(keep(object)) {}

  ~ObjectRegistration() override {
    if (const Locked locked{}) {
      const nb::error_scope pending;
      outlasting_exit([&] {
        if (PyObject_HasAttrString(handle.get(), "close") == 0) {
          return;
        }
        PyObject* const result = PyObject_CallMethod(handle.get(), "close", nullptr);
        result != nullptr ? Py_DecRef(result) : PyErr_WriteUnraisable(handle.get());
      });
    }
  }

  Kept handle;
};

// An engine written in Python. It lasts for one call of `register_with`.
class ObjectExporter final : public Exporter {
 public:
  explicit ObjectExporter(nb::handle agent) : agent_(agent) {}

  std::string name() const override { return nb::str(attribute_of(agent_, "name")).c_str(); }

  Export export_memory(const Region& /*region*/, const Descriptor& memory) override {
    return {std::make_unique<ObjectRegistration>(
        call_back(attribute_of(agent_, "register_memory"), nb::make_tuple(Descriptor(memory))))};
  }

 private:
  nb::handle agent_;
};

// None for the handle of a `TransferAgent`.
nb::any handle_of(const Registration& registration) {
  const auto* object = dynamic_cast<const ObjectRegistration*>(&registration);
  return nb::borrow<nb::any>(object != nullptr ? object->handle.get() : Py_None);
}

using Registrar = nb::typed<nb::callable, nb::object(std::uint64_t, std::uint64_t)>;

nb::any add_registration_to(const StorageObject& self, const std::string& key,
                            const Registrar& make) {
  return handle_of(self.storage()->add_registration(key, [&](const Region& region) {
    return std::make_unique<ObjectRegistration>(
        call_back(make, nb::make_tuple(region.address, region.size)));
  }));
}

nb::any register_storage(const StorageObject& self, nb::handle agent) {
  const std::shared_ptr<const Storage> storage = self.storage();
  if (nb::isinstance<AgentObject>(agent)) {
    TransferAgent& own = *nb::cast<const AgentObject&>(agent).agent;
    return handle_of(*unlocked([&] { return &storage->register_with(own); }));
  }
  ObjectExporter exporter(agent);
  return handle_of(storage->register_with(exporter));
}

void remove_registration_from(const StorageObject& self, const std::string& key) {
  const std::shared_ptr<const Storage> storage = self.storage();
  unlocked([&] { storage->remove_registration(key); });
}

void construct_descriptor(Descriptor* self, const std::string& agent, const IndexArgument& address,
                          const SizeArgument& size, MemoryType memory_type,
                          const IndexArgument& device_id, const IndexArgument& generation) {
  new (self) Descriptor{agent,
                        memory_type,
                        to_whole_number(device_id, "a device id"),
                        to_whole_number(address, "an address"),
                        to_size(size),
                        to_whole_number(generation, "a generation")};
}

void bind_descriptor(nb::module_& module) {
  using Self = const Descriptor&;
  nb::enum_<MemoryType>(module, "MemoryType", nb::is_arithmetic(), "The values are NIXL's.")
      .value("DRAM", MemoryType::dram)
      .value("VRAM", MemoryType::vram)
      .value("BLOCK", MemoryType::block)
      .value("OBJECT", MemoryType::object)
      .value("FILE", MemoryType::file);

  nb::class_<Descriptor>(module, "Descriptor", "What a peer needs to reach registered memory.")
      .def("__init__", construct_descriptor, "agent"_a, "address"_a, "size"_a, nb::kw_only(),
           "memory_type"_a = MemoryType::dram, "device_id"_a = 0, "generation"_a = 0,
           "For memory that a NIXL agent registered. Tenure's own comes from `View.descriptor`.")
      .def_ro("agent", &Descriptor::agent)
      .def_ro("memory_type", &Descriptor::memory_type)
      .def_ro("device_id", &Descriptor::device_id)
      .def_ro("address", &Descriptor::address)
      .def_ro("size", &Descriptor::size)
      .def_ro("generation", &Descriptor::generation)
      .def_prop_rw(
          "notification",
          [](Self self) {
            return self.notification ? std::optional(to_bytes(*self.notification)) : std::nullopt;
          },
          [](Descriptor& self, const std::optional<nb::bytes>& text) {
            self.notification =
                text ? std::optional(std::string(text->c_str(), text->size())) : std::nullopt;
          },
          nb::for_setter(nb::arg("notification").none()))
      .def("serialize", [](Self self) { return to_bytes(self.serialize()); })
      .def_static(
          "deserialize",
          [](const nb::bytes& data) {
            return Descriptor::deserialize({data.c_str(), data.size()});
          },
          "data"_a)
      .def(
          "__eq__", [](Self self, Self other) { return self == other; }, nb::is_operator(),
          nb::sig("def __eq__(self, other: object, /) -> bool"))
      .def("__repr__", [](Self self) { return nb::str("<{}>").format(printed(self)); })
      .attr("__hash__") = nb::none();
}

}  // namespace

void bind_registrations(nb::module_& module) {
  using Self = const StorageObject&;
  bind_descriptor(module);
  nb::class_<StorageObject, ViewObject>(module, "Storage",
                                        "A view of all of a source's allocation, file or tensor.")
      .def_prop_ro(
          "notes", [](Self self) { return self.storage()->notes(); },
          "Each way in which it fell back from what was asked for.")
      .def("add_registration", add_registration_to, "key"_a, "make"_a,
           "Keeps and returns `make(address, size)`, which is closed before the memory goes.")
      .def("register_with", register_storage, "agent"_a,
           nb::sig("def register_with(self, agent: TransferAgent | tenure._types.Exporter) "
                   "-> typing.Any"),
           "The same, under the agent's name. Its views then give descriptors.")
      .def("remove_registration", remove_registration_from, "key"_a,
           "Closes the handle now. An agent first takes the memory back from its peers.")
      .def(
          "has_registration",
          [](Self self, std::string_view key) { return self.storage()->has_registration(key); },
          "key"_a)
      .def(
          "registration",
          [](Self self, std::string_view key) {
            return handle_of(self.storage()->registration(key));
          },
          "key"_a);
}

}  // namespace tenure::python
