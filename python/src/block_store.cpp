// `tenure.BlockStore`. Any call may wait for a tier, so each gives up the interpreter's lock.
#include <chrono>

#include "bindings.hpp"
#include "exchange.hpp"
#include "store_object.hpp"
#include "tenure/spec.hpp"

namespace tenure::python {
namespace {

LayoutObject to_block_layout(nb::handle tier, std::size_t block_size) {
  if (nb::isinstance<LayoutObject>(tier)) {
    return nb::cast<const LayoutObject&>(tier);
  }
  if (block_size == 0) {
    refuse_argument("a store needs a block_size if one of its tiers is a tensor");
  }
  LayoutTensors tensors;
  const View all = to_tier_memory(tier, tensors).bytes;
  return {Layout::contiguous(all, {.parts = 1, .part_size = block_size}), std::move(tensors)};
}

Tier to_tier(nb::handle tier, std::size_t number, std::size_t block_size,
             std::vector<LentTier>& lent) {
  if (nb::isinstance<nb::str>(tier)) {
    const std::string spec = to_path(tier);
    return unlocked([&] { return open_tier(spec); });
  }
  const LayoutObject layout = to_block_layout(tier, block_size);
  if (!layout.lenders().empty()) {
    layout.lenders().synchronize(layout.place());  // they may have gone on since it was made
    lent.push_back({number, layout.piece(0, 0), layout.lenders()});
  }
  return memory_tier(layout);
}

std::size_t to_block_size(nb::handle block_size, nb::handle tiers) {
  if (!block_size.is_none()) {
    return to_size(block_size);
  }
  for (const nb::handle tier : tiers) {
    if (nb::isinstance<LayoutObject>(tier)) {
      return nb::cast<const LayoutObject&>(tier).block_size();
    }
  }
  return 0;
}

void construct_store(StoreObject* self, nb::handle tiers, const SizeArgument& block_size,
                     std::string_view eviction, const IndexArgument& queue, double timeout,
                     double stall) {
  const bool is_spec = nb::isinstance<nb::str>(tiers);
  if (!is_spec && !nb::isinstance<nb::list>(tiers) && !nb::isinstance<nb::tuple>(tiers)) {
    throw nb::type_error(("the tiers are a spec or a list, not a " + type_name_of(tiers)).c_str());
  }
  if (eviction != "adaptive" && eviction != "lru") {
    refuse_argument("the eviction is 'adaptive' or 'lru', not '" + std::string(eviction) + "'");
  }
  const StoreOptions options{.block_size = to_block_size(block_size, tiers),
                             .eviction = eviction == "lru" ? Eviction::lru : Eviction::adaptive,
                             .queue = to_whole_number(queue, "the length of a queue"),
                             .timeout = to_timeout(timeout),
                             .stall = to_timeout(stall)};
  flush_stores_when_python_ends();
  if (is_spec) {
    const std::string spec = to_path(tiers);
    new (self) StoreObject(unlocked([&] { return open_store(spec, options); }));
    return;
  }
  std::vector<Tier> opened;
  std::vector<LentTier> lent;
  for (const nb::handle tier : nb::tuple(tiers)) {
    opened.push_back(to_tier(tier, opened.size(), options.block_size, lent));
  }
  new (self) StoreObject(unlocked([&] { return std::make_shared<BlockStore>(opened, options); }),
                         std::move(lent));
}

std::optional<std::size_t> to_tier_number(nb::handle tier) {
  return tier.is_none() ? std::nullopt : std::optional(to_whole_number(tier, "a tier"));
}

nb::object put_block(const StoreObject& self, const Namespace& space, const KeyArgument& key,
                     nb::handle block, const KeyArgument& parent, const StreamArgument& stream,
                     bool with_status) {
  const OwnedStream given = stream.is_none() ? OwnedStream{} : to_stream(stream);
  const Key name = to_key(key);
  const Access source = reach(block, given);
  const PutOptions options{to_parent(parent), stream.is_none() ? source.stream : given.stream};
  PutResult result;
  self.with_store([&](BlockStore& store) {
    run_on(options.stream, {&source},
           [&] { result = store.put(space, name, source.bytes, options); });
  });
  return with_status ? nb::cast(result.status) : nb::bool_(static_cast<bool>(result));
}

DraftObject draft_block(const StoreObject& self, const IndexArgument& tier,
                        const StreamArgument& stream) {
  const std::optional<std::size_t> number = to_tier_number(tier);
  const auto held = make_slow<Held<Draft>>(self.stream_for(stream, number));
  const LeaseOptions options{number, held->stream.stream};
  self.with_store([&](BlockStore& store) { held->hold = store.draft(options); });
  self.begin_loan(*held, !stream.is_none());
  return DraftObject(held);
}

LeaseObject publish_draft(const StoreObject& self, DraftObject& draft, const Namespace& space,
                          const KeyArgument& key, const KeyArgument& parent) {
  const Key name = to_key(key);
  const std::optional<Key> before = to_parent(parent);
  const auto from = draft.held();
  from->loan->wait_for_lenders();
  if (from->term->leases != 0) {
    throw InUse("a tensor or an array could still write to the draft; delete it before publishing");
  }
  const auto held = make_slow<Held<Lease>>(from->stream);
  from->term->over = true;
  try {
    self.with_store([&](BlockStore& store) {
      held->hold = store.publish(std::move(from->hold), space, name, before);
    });
  } catch (...) {
    from->term->over = !from->hold;  // it may have been published before the interrupt
    throw;
  }
  draft.close();
  self.begin_loan(*held, from->loan->chosen());
  return LeaseObject(held);
}

std::optional<LeaseObject> try_lease_block(const StoreObject& self, const Namespace& space,
                                           const KeyArgument& key, const IndexArgument& tier,
                                           const StreamArgument& stream) {
  const Key name = to_key(key);
  const std::optional<std::size_t> number = to_tier_number(tier);
  const auto held = make_slow<Held<Lease>>(self.stream_for(stream, number));
  const LeaseOptions options{number, held->stream.stream};
  self.with_store([&](BlockStore& store) { held->hold = store.lease(space, name, options); });
  if (!held->hold) {
    return std::nullopt;
  }
  self.begin_loan(*held, !stream.is_none());
  return LeaseObject(held);
}

LeaseObject lease_block(const StoreObject& self, const Namespace& space, const KeyArgument& key,
                        const IndexArgument& tier, const StreamArgument& stream) {
  if (std::optional<LeaseObject> lease = try_lease_block(self, space, key, tier, stream)) {
    return std::move(*lease);
  }
  throw Error(ErrorCode::not_found, "no tier has an intact block " + to_string(to_key(key)));
}

// For the calls that take a namespace and keys.
template <auto call>
auto ask_about_keys(const StoreObject& self, const Namespace& space, const KeysArgument& keys) {
  const std::vector<Key> names = to_keys(keys);
  return self.with_store([&](BlockStore& store) { return (store.*call)(space, names); });
}

std::size_t prefetch_blocks(const StoreObject& self, const Namespace& space,
                            const KeysArgument& keys, const IndexArgument& tier) {
  const std::vector<Key> names = to_keys(keys);
  const std::optional<std::size_t> target = to_tier_number(tier);
  return self.with_store([&](BlockStore& store) { return store.prefetch(space, names, target); });
}

bool erase_block(const StoreObject& self, const Namespace& space, const KeyArgument& key) {
  const Key name = to_key(key);
  return self.with_store([&](BlockStore& store) { return store.erase(space, name); });
}

std::size_t clear_namespace(const StoreObject& self, const Namespace& space) {
  return self.with_store([&](BlockStore& store) { return store.clear(space); });
}

bool holds_block(const StoreObject& self, const Namespace& space, const KeyArgument& key,
                 const IndexArgument& tier) {
  const Key name = to_key(key);
  const std::size_t number = to_whole_number(tier, "a tier");
  return self.with_store([&](BlockStore& store) { return store.holds(space, name, number); });
}

nb::typed<nb::list, DictOf<nb::any>> stats_of_store(const StoreObject& self) {
  nb::list tiers;
  for (const TierStats& stats : self.with_store([](BlockStore& store) { return store.stats(); })) {
    nb::list notes;
    for (const std::string& note : stats.notes) {
      notes.append(to_text(note));
    }
    nb::dict tier;
    tier["name"] = to_text(stats.name);
    tier["capacity"] = stats.capacity;
    tier["blocks"] = stats.blocks;
    tier["size_bytes"] = stats.size_bytes;
    tier["used_bytes"] = stats.used_bytes;
    tier["held"] = stats.held;
    tier["hits"] = stats.hits;
    tier["misses"] = stats.misses;
    tier["written_bytes"] = stats.written_bytes;
    tier["read_bytes"] = stats.read_bytes;
    tier["evictions"] = stats.evictions;
    tier["errors"] = stats.errors;
    tier["lost_writes"] = stats.lost_writes;
    tier["last_error"] = to_text(stats.last_error);
    tier["notes"] = notes;
    tiers.append(tier);
  }
  return tiers;
}

nb::str describe_store(const StoreObject& self) {
  return self.closed() ? nb::str("<closed tenure.BlockStore>")
                       : nb::str("<tenure.BlockStore {}>").format(printed(*self.state()));
}

// Two signatures for one function, so that a type checker knows which result it gives.
void bind_put(nb::class_<StoreObject>& type) {
  const std::string start =
      "def put(self, space: Namespace, key: tenure._types.Key, block: object, *, "
      "parent: tenure._types.Key | None = None, stream: tenure._types.Stream | None = None, ";
  for (const char* end : {"with_status: typing.Literal[False] = False) -> bool",
                          "with_status: typing.Literal[True]) -> BlockStatus"}) {
    type.def("put", put_block, "space"_a, "key"_a, "block"_a, nb::kw_only(),
             "parent"_a = nb::none(), "stream"_a = nb::none(), "with_status"_a = false,
             nb::sig((start + end).c_str()),
             "Copies a view or a tensor. False if it stored nothing; the status says why.");
  }
}

}  // namespace

void bind_block_store(nb::module_& module) {
  bind_keys(module);
  bind_block_layout(module);
  bind_holds(module);
  using Self = const StoreObject&;
  const StoreOptions usual;
  nb::class_<StoreObject> type(module, "BlockStore",
                               "A cache of immutable blocks, over a list of tiers.");
  type.def(
          "close", [](StoreObject& self) { self.close_and_raise(true); },
          "Flushes and closes the tiers. Raises TransferError for what could not be written.")
      .def_prop_ro("closed", &StoreObject::closed)
      .def("__enter__", enter_context, nb::sig(enter_signature))
      .def(
          "__exit__",
          [](StoreObject& self, const nb::args& exception) {
            self.close_and_raise(is_leaving_normally(exception));
          },
          nb::sig(exit_signature));
  type.def("__init__", construct_store, "tiers"_a, "block_size"_a = nb::none(), nb::kw_only(),
           "eviction"_a = "adaptive", "queue"_a = usual.queue,
           "timeout"_a = std::chrono::duration<double>(usual.timeout).count(),
           "stall"_a = std::chrono::duration<double>(usual.stall).count(),
           "From 'tiers(...)', or a list of specs, layouts and tensors. Times are in seconds.")
      .def(
          "with_block_size",
          [](Self self, const SizeArgument& size) { return self.with_block_size(to_size(size)); },
          "block_size"_a, "The same tiers, for blocks of this size. Closing either closes both.")
      .def("draft", draft_block, nb::kw_only(), "tier"_a = nb::none(), "stream"_a = nb::none(),
           "A free slot in a tier in memory, by default the first.")
      .def("publish", publish_draft, "draft"_a, "space"_a, "key"_a, nb::kw_only(),
           "parent"_a = nb::none(), "Turns the draft into a block, and closes it and its views.")
      .def("lookup", ask_about_keys<&BlockStore::lookup>, "space"_a, "keys"_a,
           "How many of the leading keys are stored.")
      .def("peek", ask_about_keys<&BlockStore::peek>, "space"_a, "keys"_a,
           "As `lookup`, but it does not count as a use.")
      .def("contains", ask_about_keys<&BlockStore::contains>, "space"_a, "keys"_a,
           "Whether each key is stored. It is not a use, and asks no shared tier.")
      .def("lease", lease_block, "space"_a, "key"_a, nb::kw_only(), "tier"_a = nb::none(),
           "stream"_a = nb::none(),
           "Brings the block to a tier in memory. Raises NotFoundError for a miss.")
      .def("try_lease", try_lease_block, "space"_a, "key"_a, nb::kw_only(), "tier"_a = nb::none(),
           "stream"_a = nb::none(), "None for a miss.")
      .def("prefetch", prefetch_blocks, "space"_a, "keys"_a, nb::kw_only(), "tier"_a = nb::none(),
           "Starts to load the leading keys. Returns how many are there or on their way.")
      .def("erase", erase_block, "space"_a, "key"_a,
           "From every tier, for good; leases keep their bytes.")
      .def("clear", clear_namespace, "space"_a,
           "Erases the namespace's blocks of every size, and returns how many there were.")
      .def("holds", holds_block, "space"_a, "key"_a, "tier"_a, "It does not count as a use.")
      .def(
          "flush", [](Self self) { self.with_store([](BlockStore& store) { store.flush(); }); },
          "Makes the tiers outside memory durable, or raises TransferError.")
      .def("stats", stats_of_store, "One dict for each tier.")
      .def_prop_ro(
          "block_size", [](Self self) { return self.state()->options().block_size; },
          "0 for a store that has none.")
      .def("__repr__", describe_store);
  bind_block_transfers(module, type);
  bind_block_events(module, type);
  bind_put(type);
}

}  // namespace tenure::python
