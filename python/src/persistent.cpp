// `tenure.PersistentPool`, with its dry runs and captures. Its buffers are slices.
#include "persistent.hpp"

#include <vector>

namespace tenure::python {
namespace {

class SliceMemory final : public BufferMemory {
 public:
  SliceMemory(std::shared_ptr<PersistentCore> core, SliceHandle held, const OwnedStream& stream)
      : BufferMemory(Region{core->pool.place(), 0, held.size()}, stream),
        slice(std::move(held)),
        core_(std::move(core)) {}

  ~SliceMemory() override {
    const Unlocked guard(place().device_accessible());
    slice = {};
  }

  View bytes() const override {
    const Unlocked guard(!slice.mapped());
    return slice.region();
  }

  bool mapped() const override { return slice.mapped(); }

  void set_stream(const OwnedStream& stream) override {
    follow(stream);
    Memory::set_stream(stream);
  }

  SliceHandle slice;

 private:
  void follow(const OwnedStream& stream) override {
    remember(core_->slice_streams, stream);
    slice.add_stream(stream.stream);
  }

  std::shared_ptr<PersistentCore> core_;
};

struct DryRunObject : Closable<DryRun> {
  explicit DryRunObject(PersistentPool& pool)
      : Closable(make_slow<DryRun>(pool), "the dry run is over") {}
};

class CaptureObject {
 public:
  CaptureObject(std::shared_ptr<PersistentCore> core, OwnedStream stream)
      : core_(std::move(core)),
        stream_(std::move(stream)),
        capture_(unlocked([&] { return make_slow<Capture>(core_->pool, stream_.stream); })) {}

  void finish() {
    if (const std::shared_ptr<Capture> capture = std::exchange(capture_, nullptr)) {
      for (SliceHandle& slice : unlocked([&] { return capture->finish(); })) {
        buffers.append(BufferObject(core_->wrap(std::move(slice), stream_)));
      }
    }
  }

  void abort() { const auto dropped = std::exchange(capture_, nullptr); }

  nb::typed<nb::list, BufferObject> buffers;

 private:
  std::shared_ptr<PersistentCore> core_;
  OwnedStream stream_;
  std::shared_ptr<Capture> capture_;
};

std::shared_ptr<BufferMemory> take_slice(PersistentCore& core,
                                         SliceHandle (PersistentPool::*way)(std::size_t, Stream),
                                         std::size_t size, const OwnedStream& stream) {
  SliceHandle slice = [&] {
    const Unlocked guard(may_take_long(core.pool.place(), size));
    return (core.pool.*way)(size, stream.stream);
  }();
  return core.wrap(std::move(slice), stream);
}

void construct_persistent(PersistentObject* self, const SourceArgument& source,
                          const SizeArgument& alignment, const SizeArgument& max_size) {
  const PersistentPool pool(to_source(source), {to_size(alignment), to_limit(max_size)});
  new (self) PersistentObject(make_slow<PersistentCore>(pool));
  self->core()->lenders = lenders_of_source(source);
}

std::optional<BufferObject> reuse_slice(const PersistentObject& self, const SizeArgument& size,
                                        const StreamArgument& stream) {
  return buffer_or_none(take_slice(*self.persistent(), &PersistentPool::try_reserve, to_size(size),
                                   to_stream(stream)));
}

BufferObject make_slice(const PersistentObject& self, const SizeArgument& size,
                        const StreamArgument& stream) {
  return BufferObject(
      take_slice(*self.persistent(), &PersistentPool::allocate, to_size(size), to_stream(stream)));
}

DictOf<std::size_t> report_of(const PersistentObject& self) {
  const PersistentReport report = self.persistent()->pool.report();
  nb::dict result;
  result["live_slices"] = report.usage.live_slices;
  result["live_bytes"] = report.usage.live_bytes;
  result["padding_bytes"] = report.usage.padding_bytes;
  result["reserved_bytes"] = report.usage.reserved_bytes;
  result["slices"] = report.slices;
  result["peak_slices"] = report.peak_slices;
  result["unmapped_slices"] = report.unmapped_slices;
  result["largest_request"] = report.largest_request;
  result["peak_live_bytes"] = report.peak_live_bytes;
  result["peak_reserved_bytes"] = report.peak_reserved_bytes;
  return result;
}

nb::typed<nb::dict, int, std::pair<int, int>> sizes_of(const PersistentObject& self) {
  nb::dict sizes;
  for (const SliceCount& count : self.persistent()->pool.sizes()) {
    sizes[nb::int_(count.size)] = nb::make_tuple(count.used, count.total);
  }
  return sizes;
}

void bind_guards(nb::module_& module) {
  nb::class_<DryRunObject> dry_run(module, "DryRun", "While it is open, slices get no memory.");
  bind_closing(dry_run, "Ends it.");

  nb::class_<CaptureObject>(module, "Capture", "Notes the slices that a graph uses.")
      .def_ro("buffers", &CaptureObject::buffers, "Once it is finished: keep them with the graph.")
      .def("finish", &CaptureObject::finish, "As leaving its `with` block does.")
      .def("abort", &CaptureObject::abort, "Holds nothing, as leaving it by an exception does.")
      .def(
          "__enter__", [](nb::object self) { return self; }, nb::sig(enter_signature))
      .def(
          "__exit__",
          [](CaptureObject& self, const nb::args& exception) {
            is_leaving_normally(exception) ? self.finish() : self.abort();
          },
          nb::sig(exit_signature));
}

}  // namespace

std::shared_ptr<BufferMemory> PersistentCore::take(std::size_t size, const OwnedStream& stream,
                                                   OnNoRoom on_no_room) {
  return take_slice(*this,
                    on_no_room == OnNoRoom::raise ? &PersistentPool::reserve_or_allocate
                                                  : &PersistentPool::try_reserve_or_allocate,
                    size, stream);
}

std::shared_ptr<BufferMemory> PersistentCore::wrap(SliceHandle slice, const OwnedStream& stream) {
  if (!slice) {
    return nullptr;
  }
  remember(slice_streams, stream);
  const auto memory = std::make_shared<SliceMemory>(
      std::static_pointer_cast<PersistentCore>(shared_from_this()), std::move(slice), stream);
  memory->inherit(lenders);
  return memory;
}

SliceHandle slice_of(const ViewObject& view) {
  const auto* const memory = dynamic_cast<const SliceMemory*>(view.memory().get());
  if (memory == nullptr) {
    refuse_argument("the view is not of a PersistentPool's buffer");
  }
  return memory->slice;
}

void bind_persistent(nb::module_& module) {
  using Self = const PersistentObject&;
  bind_guards(module);
  nb::class_<PersistentObject, AllocatorObject>(
      module, "PersistentPool", "Slices that live long, or recur at one size. Only `trim` frees.")
      .def("__init__", construct_persistent, "source"_a = "host", nb::kw_only(),
           "alignment"_a = PersistentOptions().alignment, "max_size"_a = nb::none())
      .def("try_reserve", reuse_slice, "size"_a, nb::kw_only(), "stream"_a = 0,
           "A free slice of the same padded size, or None.")
      .def("allocate_new", make_slice, "size"_a, nb::kw_only(), "stream"_a = 0,
           "A new slice, even if one is free.")
      .def(
          "has_size",
          [](Self self, const SizeArgument& size) {
            return self.persistent()->pool.has_size(to_size(size));
          },
          "size"_a, "Whether it has a slice, live or free, of that size once padded.")
      .def(
          "accepts",
          [](Self self, const SizeArgument& size) {
            return self.persistent()->pool.accepts(to_size(size));
          },
          "size"_a)
      .def("report", report_of, "Usage and peaks, with the slices of a dry run.")
      .def("sizes", sizes_of, "By padded size: the slices in use, and all of them.")
      .def("dry_run", [](Self self) { return DryRunObject(self.persistent()->pool); })
      .def(
          "capture",
          [](Self self, const StreamArgument& stream) {
            return CaptureObject(self.persistent(), to_stream(stream));
          },
          "stream"_a = 0, "Call it before the driver's capture begins.");
}

}  // namespace tenure::python
