// `tenure.TransferAgent` and `tenure.Transfer`.
#include "transfer_agent.hpp"

#include <chrono>
#include <cmath>

#include "bindings.hpp"
#include "exchange.hpp"

namespace tenure::python {
namespace {

struct Flight {
  std::vector<Access> memory;  // let go of once the transfer is seen to have ended
  Transfer transfer;
};

class TransferObject {
 public:
  explicit TransferObject(std::shared_ptr<Flight> flight) noexcept : flight_(std::move(flight)) {}
  TransferObject(TransferObject&&) noexcept = default;
  TransferObject& operator=(TransferObject&&) = delete;

  ~TransferObject() {
    if (flight_ && !flight_->memory.empty()) {
      wait_in_destructor([&] { flight_->transfer = {}; });
    }
  }

  const Transfer& transfer() const noexcept { return flight_->transfer; }

  bool done(double timeout) const {
    const std::chrono::milliseconds patience = to_timeout(timeout);
    const bool ended = unlocked([&] { return transfer().done(patience); });
    if (ended) {
      const std::vector<Access> dropped = std::exchange(flight_->memory, {});
    }
    return ended;
  }

  void wait() const {
    done(HUGE_VAL);
    transfer().wait();
  }

 private:
  std::shared_ptr<Flight> flight_;
};

template <bool reads>
TransferObject start_batch(const AgentObject& self, const nb::iterable& batch,
                           std::optional<double> timeout,
                           const std::optional<nb::bytes>& notification) {
  const std::shared_ptr<Flight> flight = make_slow<Flight>();
  std::vector<TransferPair> pairs;
  for (const nb::handle pair : batch) {
    if (!nb::isinstance<nb::sequence>(pair) || nb::len(pair) != 2 ||
        !nb::isinstance<Descriptor>(pair[reads ? 1 : 0])) {
      throw nb::type_error(reads ? "read takes (memory, descriptor)"
                                 : "write takes (descriptor, memory)");
    }
    const Access& local = flight->memory.emplace_back(reach(pair[reads ? 0 : 1], {}));
    if (reads) {
      require_writable(local);
    }
    pairs.push_back({local.bytes.region(), nb::cast<Descriptor>(pair[reads ? 1 : 0])});
  }
  TransferOptions options;
  if (timeout) {
    options.timeout = to_timeout(*timeout);
  }
  if (notification) {
    options.notification.emplace(notification->c_str(), notification->size());
  }
  unlocked([&] {
    for (const Access& local : flight->memory) {
      order_streams(local.bytes.place(), local.stream, options.stream);
    }
    flight->transfer = reads ? self.agent->read(pairs, options) : self.agent->write(pairs, options);
  });
  return TransferObject(flight);
}

template <bool reads>
TransferObject start_one(const AgentObject& self, nb::handle to, nb::handle from,
                         std::optional<double> timeout,
                         const std::optional<nb::bytes>& notification) {
  const nb::tuple batch = nb::make_tuple(nb::make_tuple(to, from));
  return start_batch<reads>(self, nb::borrow<nb::iterable>(batch), timeout, notification);
}

void construct_agent(AgentObject* self, const std::string& name, std::string_view engine,
                     const std::vector<std::string>& interfaces, bool shared_memory, double timeout,
                     nb::handle nixl_path) {
  AgentOptions options{.engine = parse_engine(engine),
                       .interfaces = interfaces,
                       .shared_memory = shared_memory,
                       .timeout = to_timeout(timeout)};
  if (!nixl_path.is_none()) {
    options.nixl_path = to_path(nixl_path);
  } else if (options.engine == TransferEngine::nixl) {
    options.nixl_path =
        to_path(call_back(attribute_of(nb::module_::import_("tenure._paths"), "find_nixl")));
  }
  new (self) AgentObject{unlocked([&] { return make_slow<TransferAgent>(name, options); })};
}

std::optional<std::pair<nb::str, nb::bytes>> next_notification_of(const AgentObject& self,
                                                                  double timeout) {
  const std::chrono::milliseconds patience = to_timeout(timeout);
  const auto next = unlocked([&] { return self.agent->next_notification(patience); });
  if (!next) {
    return std::nullopt;
  }
  return std::pair(to_text(next->agent), to_bytes(next->message));
}

template <bool reads>
void bind_direction(nb::class_<AgentObject>& type, const char* name, const char* one,
                    const char* many) {
  const auto signature = [&](const std::string& arguments) {
    return std::string("def ") + name + "(self, " + arguments +
           ", /, *, timeout: float | None = None, notification: bytes | None = None) -> Transfer";
  };
  type.def(name, start_one<reads>, nb::arg(), nb::arg(), nb::kw_only(), "timeout"_a = nb::none(),
           "notification"_a = nb::none(), nb::sig(signature(one).c_str()))
      .def(name, start_batch<reads>, nb::arg(), nb::kw_only(), "timeout"_a = nb::none(),
           "notification"_a = nb::none(),
           nb::sig(signature(std::string("batch: collections.abc.Iterable[") + many + "]").c_str()),
           "Starts one transfer, or a batch with one peer. The memory is a view or a tensor.");
}

}  // namespace

void bind_transfer_agent(nb::module_& module) {
  using Self = const AgentObject&;
  nb::class_<TransferObject>(module, "Transfer", "Dropping one waits for its end.")
      .def("done", &TransferObject::done, "timeout"_a = 0.0,
           "Whether it has ended, well or badly, after waiting up to so many seconds.")
      .def("wait", &TransferObject::wait, "Returns by its deadline, and raises if it failed.")
      .def("__repr__", [](const TransferObject& self) {
        return nb::str("<{}>").format(printed(self.transfer()));
      });

  nb::class_<AgentObject> type(module, "TransferAgent",
                               "Reads and writes the memory of other processes.");
  type.def("__init__", construct_agent, "name"_a, nb::kw_only(), "engine"_a = "ucx",
           "interfaces"_a = nb::tuple(), "shared_memory"_a = true, "timeout"_a = 30.0,
           "nixl_path"_a = nb::none(),
           nb::sig("def __init__(self, name: str, *, engine: str = 'ucx', interfaces: "
                   "collections.abc.Sequence[str] = (), shared_memory: bool = True, timeout: "
                   "float = 30.0, nixl_path: tenure._types.Path | None = None) -> None"),
           "It listens only on the interfaces that are named, such as 'eth0'.")
      .def_prop_ro("name", [](Self self) { return self.agent->name(); })
      .def_prop_ro("engine", [](Self self) { return to_string(self.agent->engine()); })
      .def(
          "metadata",
          [](Self self) { return to_bytes(unlocked([&] { return self.agent->metadata(); })); },
          "For a peer's `add_peer`. NIXL's covers only what is registered now.")
      .def(
          "add_peer",
          [](Self self, const nb::bytes& metadata) {
            const std::string_view bytes(metadata.c_str(), metadata.size());
            return to_text(unlocked([&] { return self.agent->add_peer(bytes); }));
          },
          "metadata"_a, "Returns its name, and replaces an earlier peer of that name.")
      .def(
          "remove_peer",
          [](Self self, const std::string& peer) {
            unlocked([&] { self.agent->remove_peer(peer); });
          },
          "peer"_a)
      .def(
          "open",
          [](Self self, Descriptor remote) {  // NOLINT(performance-unnecessary-value-param)
            return StorageObject(unlocked([&] { return self.agent->open(remote); }));
          },
          "remote"_a, "A storage of the remote kind, for `copy` and `fill`.")
      .def("next_notification", next_notification_of, "timeout"_a = 0.0,
           "The sender and the message of the oldest, after waiting up to so many seconds.")
      .def("__repr__", [](Self self) { return nb::str("<{}>").format(printed(*self.agent)); });
  bind_direction<true>(type, "read", "to: object, source: Descriptor", "tuple[object, Descriptor]");
  bind_direction<false>(type, "write", "to: Descriptor, source: object",
                        "tuple[Descriptor, object]");
  bind_closing(type, "Disconnects every peer, and fails the transfers that have not ended.");
}

}  // namespace tenure::python
