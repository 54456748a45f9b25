// Work on a persistent pool that ends later, or fails: late handles and failure marks.
#include <string>
#include <vector>

#include "persistent.hpp"

namespace tenure::python {
namespace {

struct MarksObject {
  std::shared_ptr<PersistentCore> core;
  FailureMarks marks;
};

struct LateObject {
  std::shared_ptr<PersistentCore> core;
  LateHandle handle;
};

using Views = nb::typed<nb::iterable, ViewObject>;

// The library keeps a code and a message, so the exception itself does not survive.
Error error_of(nb::handle exception) {
  const std::string message =
      nb::cast<nb::bytes>(nb::str(exception).attr("encode")("utf-8", "surrogateescape")).c_str();
  if (nb::isinstance(exception, nb::module_::import_("tenure._errors").attr("Error"))) {
    return {static_cast<ErrorCode>(nb::cast<int>(nb::int_(exception.attr("code")))), message};
  }
  const bool no_room = nb::isinstance(exception, PyExc_MemoryError);
  return {no_room ? ErrorCode::out_of_memory : ErrorCode::operation_failed,
          type_name_of(exception) + ": " + message};
}

Binding binding_of(const ViewObject& view) {
  return slice_of(view).binding(view.offset(), view.size());
}

std::vector<Binding> bindings_of(const Views& views) {
  std::vector<Binding> bindings;
  for (const nb::handle view : views) {
    if (!nb::isinstance<ViewObject>(view)) {
      throw nb::type_error(("a range is a tenure.View, not a " + type_name_of(view)).c_str());
    }
    bindings.push_back(binding_of(nb::cast<const ViewObject&>(view)));
  }
  return bindings;
}

std::optional<Failure> run_marked(MarksObject& self, const std::string& name, const Views& inputs,
                                  const Views& outputs,
                                  const nb::typed<nb::callable, nb::object()>& work) {
  std::optional<nb::python_error> interruption;  // marks the outputs, and then goes on its way
  auto failure = self.marks.run(name, bindings_of(inputs), bindings_of(outputs), [&] {
    try {
      call_back(work);
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_Exception)) {
        interruption.emplace(error);
      }
      throw error_of(error.value());
    }
  });
  if (interruption) {
    throw std::move(*interruption);
  }
  return failure;
}

void bind_marks(nb::module_& module) {
  using Self = MarksObject&;
  nb::class_<MarksObject>(module, "FailureMarks", "The errors that ranges of slices carry.")
      .def(
          "__init__",
          [](MarksObject* self, const PersistentObject& pool) {
            new (self) MarksObject{pool.persistent(), FailureMarks(pool.persistent()->pool)};
          },
          "pool"_a)
      .def("run", run_marked, "name"_a, "inputs"_a, "outputs"_a, "work"_a,
           "Calls `work` unless an input is marked. If it is skipped or raises, marks the outputs.")
      .def(
          "mark",
          [](Self self, const ViewObject& view, const Failure& failure) {
            self.marks.mark(binding_of(view), failure);
          },
          "view"_a, "failure"_a)
      .def(
          "note_write",
          [](Self self, const ViewObject& view) { self.marks.note_write(binding_of(view)); },
          "view"_a, "Clears the range.")
      .def(
          "find",
          [](Self self, const ViewObject& view) { return self.marks.find(binding_of(view)); },
          "view"_a, "The failure of the first marked byte.")
      .def(
          "read",
          [](Self self, const ViewObject& view) {
            self.marks.read(binding_of(view));
            return view.part(0, view.layout());
          },
          "view"_a, "Raises that failure, or else gives a view of the same bytes.");
}

void bind_slice_late(LateObject& self, const BufferObject& buffer) {
  const SliceHandle slice = slice_of(buffer);
  const Stream stream = buffer.memory()->stream();
  unlocked([&] { self.handle.bind(slice, self.core->pool.cursor(stream)); });
}

BufferObject read_late(const LateObject& self, const StreamArgument& stream) {
  const OwnedStream given = to_stream(stream);
  return BufferObject(
      self.core->wrap(unlocked([&] { return self.handle.read(given.stream); }), given));
}

}  // namespace

void bind_failures(nb::module_& module) {
  using Self = const Failure&;
  nb::class_<Failure>(module, "Failure", "An error, its work, and the work skipped for it.")
      .def(
          "__init__",
          [](Failure* self, nb::handle error, const std::string& work) {
            new (self) Failure(error_of(error), work);
          },
          "error"_a, "work"_a,
          nb::sig("def __init__(self, error: BaseException, work: str) -> None"))
      .def_prop_ro("message", [](Self self) { return to_text(self.error()->what()); })
      .def_prop_ro("work", [](Self self) { return self.work(); })
      .def_prop_ro("skipped", [](Self self) { return self.skipped(); })
      .def("__repr__",
           [](Self self) { return nb::str("<tenure.Failure {}>").format(printed(self)); });
  bind_marks(module);

  nb::class_<LateObject>(module, "LateHandle", "Stands for a slice that is reserved later.")
      .def(
          "__init__",
          [](LateObject* self, const PersistentObject& pool) {
            new (self) LateObject{pool.persistent(), LateHandle(pool.persistent()->pool)};
          },
          "pool"_a)
      .def("bind", bind_slice_late, "buffer"_a, "The work that fills it is on its stream by now.")
      .def(
          "fail", [](LateObject& self, Self failure) { self.handle.fail(failure); }, "failure"_a)
      .def_prop_ro("pending", [](const LateObject& self) { return self.handle.pending(); })
      .def("read", read_late, "stream"_a = 0, "The slice, ready for that stream; or its failure.");
}

}  // namespace tenure::python
