// What only a `tenure.Storage` has: other libraries' handles, and so descriptors.
#include <string>

#include "bindings.hpp"
#include "memory.hpp"
#include "tenure/transfer_agent.hpp"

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

// It lasts for one call of `register_with`. Transfers are between the agent and its own users.
class RegisteringAgent final : public TransferAgent {
 public:
  explicit RegisteringAgent(nb::handle agent) : agent_(agent) {}

  std::string name() const override { return nb::str(attribute_of(agent_, "name")).c_str(); }

  std::unique_ptr<Registration> register_memory(const Descriptor& memory) override {
    return std::make_unique<ObjectRegistration>(
        call_back(attribute_of(agent_, "register_memory"), nb::make_tuple(Descriptor(memory))));
  }

  void read(const View& /*local*/, const Descriptor& /*remote*/) override { refuse_transfer(); }
  void write(const Descriptor& /*remote*/, const View& /*local*/) override { refuse_transfer(); }

 private:
  [[noreturn]] static void refuse_transfer() {
    throw Error(ErrorCode::transport, "Tenure does not transfer through an agent in Python");
  }

  nb::handle agent_;
};

nb::any handle_of(const Registration& registration) {
  return nb::borrow<nb::any>(static_cast<const ObjectRegistration&>(registration).handle.get());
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
  RegisteringAgent registering(agent);
  return handle_of(self.storage()->register_with(registering));
}

nb::bytes to_bytes(const std::string& text) {
  return nb::bytes(text.data(), text.size());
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
      .def_ro("agent", &Descriptor::agent)
      .def_ro("memory_type", &Descriptor::memory_type)
      .def_ro("device_id", &Descriptor::device_id)
      .def_ro("address", &Descriptor::address)
      .def_ro("size", &Descriptor::size)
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
           nb::sig("def register_with(self, agent: tenure._types.TransferAgent) -> typing.Any"),
           "The same, under the agent's name. Its views then give descriptors.")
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
