// An allocator's trace, and the lines of Python in it.
#include <string>
#include <utility>

#include "allocator.hpp"
#include "tenure/record.hpp"

namespace tenure::python {
namespace {

// The line is found before the interpreter's lock is given up, so the callback never needs that.
bool sites_wanted = false;
thread_local const char* present_site = nullptr;

void want_sites(bool wanted) {
  sites_wanted = wanted;
  const SiteCallback callback = [](void*) { return present_site; };
  record_sites(wanted ? callback : nullptr);
}

std::optional<nb::str> path_of_recording(const AllocatorObject& self) {
  const std::string path = self.trace_path();
  if (path.empty()) {
    return std::nullopt;
  }
  return nb::str(nb::module_::import_("os").attr("fsdecode")(nb::bytes(path.c_str())));
}

}  // namespace

SiteScope::SiteScope() : earlier_(present_site) {
  if (PyFrameObject* const frame = sites_wanted ? PyEval_GetFrame() : nullptr) {
    const nb::object file = nb::handle(reinterpret_cast<PyObject*>(frame)).attr("f_code");
    site_ = to_path(file.attr("co_filename")) + ":" + std::to_string(PyFrame_GetLineNumber(frame));
    present_site = site_.c_str();
  }
}

SiteScope::~SiteScope() {
  present_site = earlier_;
}

void bind_recording(nb::module_& module, nb::class_<AllocatorObject>& type) {
  type.def_prop_ro("record_path", path_of_recording, "The trace that it writes or wrote, if any.")
      .def(
          "record_finish", [](const AllocatorObject& self) { self.with_allocator(record_finish); },
          "Ends the trace, so that it can be replayed. The allocator goes on working.");
  module.def("record_sites", want_sites, "wanted"_a = true,
             "Makes every trace keep the file and line that allocated each buffer.");
}

}  // namespace tenure::python
