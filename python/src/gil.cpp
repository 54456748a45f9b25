#include "gil.hpp"

#include <pthread.h>
#include <unistd.h>

namespace tenure::python {
namespace {

unsigned long main_thread = 0;

// PyGILState_Check says yes to every thread once there has been a second interpreter.
bool holds_lock() noexcept {
  const PyThreadState* const running = _PyThreadState_UncheckedGet();
  return running != nullptr && running == PyGILState_GetThisThreadState();
}

}  // namespace

void sleep_for_good() noexcept {
  for (;;) {
    ::pause();
  }
}

// The thread that shuts Python down keeps the lock, so that what it drops is still released.
Unlocked::Unlocked(bool wanted) noexcept {
  if (!wanted) {
    return;
  }
  no_check_.emplace();
  if (holds_lock() && Py_IsInitialized() != 0) {
    state_ = PyEval_SaveThread();
  }
}

Unlocked::~Unlocked() {
  if (state_ != nullptr) {
    outlasting_exit([&] { PyEval_RestoreThread(state_); });
  }
}

void SignalCheck::find_main_thread() {
  main_thread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  ::pthread_atfork(nullptr, nullptr, [] { main_thread = ::pthread_self(); });
}

std::function<bool()> SignalCheck::for_this_thread() {
  if (::pthread_self() != main_thread) {
    return {};
  }
  return [this] { return handler_raised(); };
}

void SignalCheck::rethrow() const {
  if (raised_) {
    std::rethrow_exception(raised_);
  }
}

bool SignalCheck::handler_raised() {
  if (const Locked locked{}; locked && outlasting_exit(PyErr_CheckSignals) != 0) {
    raised_ = std::make_exception_ptr(nb::python_error());
  }
  return raised_ != nullptr;
}

void wait_in_destructor(const std::function<void()>& wait) noexcept {
  const auto raise = [](void* error) {
    std::unique_ptr<nb::python_error>(static_cast<nb::python_error*>(error))->restore();
    return -1;
  };
  const nb::error_scope earlier;  // the object may be going because of an exception
  try {
    unlocked(wait);
  } catch (nb::python_error& error) {
    auto* const kept = new (std::nothrow) nb::python_error(std::move(error));
    if (kept != nullptr && Py_AddPendingCall(raise, kept) != 0) {
      delete kept;
    }
  } catch (const std::exception&) {  // a destructor has nobody to tell
  }
}

Locked::Locked() noexcept : entered_(Py_IsInitialized() != 0 || holds_lock()) {
  if (entered_) {
    state_ = outlasting_exit(PyGILState_Ensure);
  }
}

Locked::~Locked() {
  if (entered_) {
    PyGILState_Release(state_);
  }
}

nb::object call_back(nb::handle function, const nb::tuple& arguments, nb::handle keywords) {
  return result_of([&] { return PyObject_Call(function.ptr(), arguments.ptr(), keywords.ptr()); });
}

nb::object attribute_of(nb::handle object, const char* name) {
  return result_of([&] { return PyObject_GetAttrString(object.ptr(), name); });
}

bool has_attribute(nb::handle object, const char* name) {
  PyObject* const found =
      outlasting_exit([&] { return PyObject_GetAttrString(object.ptr(), name); });
  if (found == nullptr) {
    PyErr_Clear();
  }
  return nb::steal(found).is_valid();
}

Kept keep(nb::handle object) {
  return {object.inc_ref().ptr(), [](PyObject* kept) {
            if (const Locked locked{}) {
              outlasting_exit([&] { Py_DecRef(kept); });
            }
          }};
}

}  // namespace tenure::python
