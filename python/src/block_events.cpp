// `tenure.BlockEvents`, and `BlockStore.subscribe`.
#include "bindings.hpp"
#include "store_object.hpp"

namespace tenure::python {
namespace {

using EventsObject = Closable<std::unique_ptr<BlockEvents>>;

const char* name_of_event(BlockEvent::Kind kind) {
  switch (kind) {
    case BlockEvent::Kind::stored:
      return "stored";
    case BlockEvent::Kind::evicted:
      return "evicted";
    case BlockEvent::Kind::lost:
      break;
  }
  return "lost";
}

nb::list take_events(const EventsObject& self) {
  const auto held = self.state();
  const nb::object make = nb::module_::import_("tenure._events").attr("BlockEvent");
  nb::list events;
  for (const BlockEvent& event : unlocked([&] { return (*held)->take(); })) {
    const nb::object parent = event.parent ? nb::object(to_integer(*event.parent)) : nb::none();
    events.append(call_back(make, nb::make_tuple(name_of_event(event.kind), Namespace(event.space),
                                                 to_integer(event.key), parent, event.block_size)));
  }
  return events;
}

EventsObject subscribe_to(const StoreObject& self) {
  return {self.with_store([](BlockStore& store) {
            return make_slow<std::unique_ptr<BlockEvents>>(store.subscribe());
          }),
          "the subscription is closed"};
}

}  // namespace

void bind_block_events(nb::module_& module, nb::class_<StoreObject>& store) {
  nb::class_<EventsObject> type(module, "BlockEvents",
                                "A bounded queue of the blocks that a store gains and loses.");
  type.def("take", take_events, nb::sig("def take(self) -> list[tenure._events.BlockEvent]"),
           "The events since the last call, in order. It does not wait for any.");
  bind_closing(type, "Ends the subscription, as dropping it does.");
  store.def("subscribe", subscribe_to, "The events of all block sizes, from now on.");
}

}  // namespace tenure::python
