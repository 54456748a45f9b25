#include "frames.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <string_view>
#include <utility>

namespace tenure::adapters {
namespace {

struct Python {
  PyThreadState* (*own_thread)();
  PyThreadState* (*running_thread)();
  int (*take_gil)();
  void (*release_gil)(int);
  PyObject* (*top_frame)(PyThreadState*);
  PyObject* (*caller)(PyObject*);
  PyObject* (*code)(PyObject*);
  int (*line)(PyObject*);
  PyObject* (*attribute)(PyObject*, const char*);
  const char* (*utf8)(PyObject*);
  void (*release)(PyObject*);
  void (*fetch_error)(PyObject**, PyObject**, PyObject**);
  void (*restore_error)(PyObject*, PyObject*, PyObject*);
  int (*disable_gc)();  // these two are null in 3.9, where reading frames makes no object
  int (*enable_gc)();
  const std::vector<std::string>* runtime;  // never destroyed
} python;

template <typename Function>
bool look_up(Function*& function, const char* name) {
  function = reinterpret_cast<Function*>(::dlsym(RTLD_DEFAULT, name));
  return function != nullptr;
}

// From the least telling to the most.
enum class Author { nobody, runtime, framework, package, user };

Author author_of(std::string_view file) {
  for (const std::string_view folder : {"/site-packages/", "/dist-packages/"}) {
    if (const std::size_t at = file.rfind(folder); at != file.npos) {
      std::string_view name = file.substr(at + folder.size());
      name = name.substr(0, name.find('/'));
      const bool framework = name == "torch" || name == "numpy" || name == "cupy" || name == "rmm";
      return framework ? Author::framework : Author::package;
    }
  }
  // Generated code has names such as "<frozen runpy>" and "<eval_with_key>.0".
  const bool generated = file.starts_with('<') && file != "<string>" && file != "<stdin>" &&
                         !file.starts_with("<ipython") && !file.starts_with("<python-input");
  const auto holds = [&](const std::string& folder) { return file.starts_with(folder); };
  return generated || std::any_of(python.runtime->begin(), python.runtime->end(), holds)
             ? Author::runtime
             : Author::user;
}

std::string innermost_line(PyThreadState* thread) {
  std::string line;
  Author best = Author::nobody;
  for (PyObject* frame = python.top_frame(thread); frame != nullptr;) {
    PyObject* const code = python.code(frame);
    PyObject* const name = python.attribute(code, "co_filename");
    const char* const file = name != nullptr ? python.utf8(name) : nullptr;
    if (const Author author = file != nullptr ? author_of(file) : Author::nobody; author > best) {
      best = author;
      line = file + (":" + std::to_string(python.line(frame)));
    }
    python.release(name);
    python.release(code);
    const bool done = best == Author::user || file == nullptr;
    python.release(std::exchange(frame, done ? nullptr : python.caller(frame)));
  }
  return line;
}

}  // namespace

bool connect_to_python(std::vector<std::string> runtime) {
  python.runtime = new std::vector<std::string>(std::move(runtime));
  look_up(python.disable_gc, "PyGC_Disable");
  look_up(python.enable_gc, "PyGC_Enable");
  return (look_up(python.running_thread, "PyThreadState_GetUnchecked") ||
          look_up(python.running_thread, "_PyThreadState_UncheckedGet")) &&
         look_up(python.own_thread, "PyGILState_GetThisThreadState") &&
         look_up(python.take_gil, "PyGILState_Ensure") &&
         look_up(python.release_gil, "PyGILState_Release") &&
         look_up(python.top_frame, "PyThreadState_GetFrame") &&
         look_up(python.caller, "PyFrame_GetBack") && look_up(python.code, "PyFrame_GetCode") &&
         look_up(python.line, "PyFrame_GetLineNumber") &&
         look_up(python.attribute, "PyObject_GetAttrString") &&
         look_up(python.utf8, "PyUnicode_AsUTF8") && look_up(python.release, "Py_DecRef") &&
         look_up(python.fetch_error, "PyErr_Fetch") &&
         look_up(python.restore_error, "PyErr_Restore");
}

PyThreadState* own_python_thread() {
  return python.own_thread();
}

bool holds_gil(PyThreadState* own) {
  return python.running_thread() == own;
}

// No Python code may run here, in the middle of an allocation, so the collector is held off.
std::string user_line(PyThreadState* thread) {
  PyObject* error[3] = {};
  python.fetch_error(&error[0], &error[1], &error[2]);
  const bool collecting = python.disable_gc != nullptr && python.disable_gc() != 0;
  std::string line = innermost_line(thread);
  if (collecting) {
    python.enable_gc();
  }
  python.restore_error(error[0], error[1], error[2]);
  return line;
}

int take_gil() {
  return python.take_gil();
}

void release_gil(int taken) {
  python.release_gil(taken);
}

}  // namespace tenure::adapters
