// `tenure.Lease` and `tenure.Draft`.
#include "bindings.hpp"
#include "blocks.hpp"
#include "exchange.hpp"

namespace tenure::python {
namespace {

class SlotMemory final : public Memory {
 public:
  template <typename Hold>
  SlotMemory(const std::shared_ptr<Held<Hold>>& held, const View& bytes)
      : Memory(bytes, held->stream), held_(held) {
    read_only = !std::is_same_v<Hold, Draft>;
    term = held->term;
    lenders = held->loan->lenders();
    stream_chosen = held->loan->chosen();
  }

 private:
  std::shared_ptr<void> held_;
};

template <typename Hold>
ViewObject view_of_slot(const HoldObject<Hold>& self) {
  const auto held = self.held();
  return ViewObject(std::make_shared<SlotMemory>(held, held->hold.view()));
}

template <typename Hold>
ViewObject part_of_slot(const HoldObject<Hold>& self, const IndexArgument& layer,
                        const IndexArgument& part) {
  const std::size_t layer_number = to_whole_number(layer, "a layer");
  const std::size_t part_number = to_whole_number(part, "a part");
  const auto held = self.held();
  return ViewObject(std::make_shared<SlotMemory>(held, held->hold.part(layer_number, part_number)));
}

void copy_from_lease(const LeaseObject& self, nb::handle to) {
  const auto held = self.held();
  const Access target = reach(to, held->stream);
  require_writable(target);
  const auto gather = [&] { held->hold.copy_to(target.bytes); };
  unlocked([&] { run_on(held->stream.stream, {&target}, gather); },
           may_take_long(held->hold.layout().place(), 0));
}

void copy_into_draft(const DraftObject& self, nb::handle from) {
  const auto held = self.held();
  const TermLease unpublished(held->term);
  const Access source = reach(from, held->stream);
  held->loan->wait_for_lenders();
  const auto scatter = [&] { held->hold.copy_from(source.bytes); };
  unlocked([&] { run_on(held->stream.stream, {&source}, scatter); },
           may_take_long(held->hold.layout().place(), 0));
  held->loan->hand_to_lenders();
}

template <typename Hold>
nb::str describe_hold(nb::handle self) {
  const auto& object = nb::cast<const HoldObject<Hold>&>(self);
  const nb::object name = self.type().attr("__name__");
  return object.closed() ? nb::str("<closed tenure.{}>").format(name)
                         : nb::str("<tenure.{}: {}>").format(name, printed(object.held()->hold));
}

template <typename Hold>
nb::class_<HoldObject<Hold>> bind_hold(nb::module_& module, const char* name, const char* about) {
  nb::class_<HoldObject<Hold>> type(module, name, about);
  bind_closing(type, "Lets go. The slot is released once no view and no export of it is left.");
  type.def_prop_ro(
          "slot", [](const HoldObject<Hold>& self) { return self.held()->hold.slot(); },
          "The block's number in its tier: what goes into an engine's block table.")
      .def("view", view_of_slot<Hold>, "All of the block, if it is in one piece.")
      .def("part", part_of_slot<Hold>, "layer"_a, "part"_a, "K is part 0 and V is part 1.")
      .def("__repr__", describe_hold<Hold>);
  return type;
}

}  // namespace

void bind_holds(nb::module_& module) {
  bind_hold<Lease>(module, "Lease", "A published block, read-only, that stays where it is.")
      .def("copy_to", copy_from_lease, "target"_a, "Gathers the block into a view or a tensor.");
  bind_hold<Draft>(module, "Draft", "A slot to write a block into, before it is published.")
      .def("copy_from", copy_into_draft, "source"_a, "Scatters a view or a tensor into the slot.");
}

}  // namespace tenure::python
