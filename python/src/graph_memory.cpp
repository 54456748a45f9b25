// `tenure.GraphMemory` and its captures.
#include "tenure/graph_memory.hpp"

#include "pool.hpp"

namespace tenure::python {
namespace {

struct Graphs {
  explicit Graphs(const PoolObject& pool) : core(pool.core()), memory(pool.pool()) {}

  std::shared_ptr<Core> core;
  std::string_view tag = current_tag();
  StreamOwners streams;
  GraphMemory memory;
};

struct GraphMemoryObject : Closable<Graphs> {
  explicit GraphMemoryObject(const PoolObject& pool)
      : Closable(make_slow<Graphs>(pool), "the graph memory is closed") {}
};

class GraphCaptureObject {
 public:
  GraphCaptureObject(const GraphMemoryObject& memory, const StreamArgument& stream)
      : graphs_(memory.state()),
        capture_(unlocked([&] { return make_slow<GraphCapture>(graphs_->memory); })) {
    graphs_->core->pauses.note_capture(tagging_);
    if (!stream.is_none()) {
      add_stream(stream);
    }
  }

  void add_stream(const StreamArgument& stream) {
    const OwnedStream given = to_stream(stream);
    if (!capture_) {
      refuse_argument("the capture is over");
    }
    remember(graphs_->streams, given);
    capture_->add_stream(given.stream);
    tagging_->streams.insert(given.stream);
  }

  void end() { finish(&GraphCapture::end); }
  void abort() { finish(&GraphCapture::abort); }

 private:
  void finish(void (GraphCapture::*way)() noexcept) {
    const std::shared_ptr<Graphs> graphs = std::exchange(graphs_, nullptr);
    tagging_.reset();
    if (const std::shared_ptr<GraphCapture> capture = std::exchange(capture_, nullptr)) {
      unlocked([&] { ((*capture).*way)(); });
    }
  }

  std::shared_ptr<Graphs> graphs_;
  std::shared_ptr<GraphCapture> capture_;
  std::shared_ptr<Pauses::Capture> tagging_ =
      std::make_shared<Pauses::Capture>(Pauses::Capture{graphs_->tag});
};

void release_graphs(const GraphMemoryObject& self, const StreamArgument& stream) {
  const std::shared_ptr<Graphs> graphs = self.state();
  const Stream given = to_stream(stream).stream;
  unlocked([&] { graphs->memory.release(given); });
}

}  // namespace

void bind_graph_memory(nb::module_& module) {
  using Self = const GraphMemoryObject&;
  nb::class_<GraphCaptureObject>(module, "GraphCapture",
                                 "While it lasts, its streams allocate from a graph memory.")
      .def("add_stream", &GraphCaptureObject::add_stream, "stream"_a)
      .def("end", &GraphCaptureObject::end, "As leaving its `with` block does.")
      .def("abort", &GraphCaptureObject::abort, "Gives its memory back, as an exception does.")
      .def(
          "__enter__", [](nb::object self) { return self; }, nb::sig(enter_signature))
      .def(
          "__exit__",
          [](GraphCaptureObject& self, const nb::args& exception) {
            is_leaving_normally(exception) ? self.end() : self.abort();
          },
          nb::sig(exit_signature));

  nb::class_<GraphMemoryObject> type(module, "GraphMemory",
                                     "Keeps what CUDA graphs captured out of other hands.");
  bind_closing(type, "Says that its graphs will not be launched again.");
  type.def(nb::init<const PoolObject&>(), "pool"_a)
      .def(
          "capture",
          [](Self self, const StreamArgument& stream) { return GraphCaptureObject(self, stream); },
          "stream"_a = nb::none(), "Call it before the driver's capture, and end it after that.")
      .def("release", release_graphs, "stream"_a,
           "As `close`, where the stream comes after every launch. It can then be used again.")
      .def_prop_ro(
          "size", [](Self self) { return self.state()->memory.size(); },
          "The bytes that it holds, live buffers included.");
}

}  // namespace tenure::python
