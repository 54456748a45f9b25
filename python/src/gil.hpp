// Giving up and taking the interpreter's lock, from any thread and at any time.
//
// While Python exits, it ends every other thread that asks for the lock by unwinding its stack,
// which aborts the process at the first C++ destructor. Here such a thread sleeps for good instead.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <type_traits>
#include <utility>

namespace tenure::python {

namespace nb = nanobind;

[[noreturn]] void sleep_for_good() noexcept;

// For a call of Python's C interface that may wait for the lock, as any that runs Python code may.
// The call must throw nothing. A destructor stops the unwinding, as a handler inside another
// cannot.
template <typename Call>
auto outlasting_exit(Call call) {
  struct Stop {
    ~Stop() {
      if (unwinding) {
        sleep_for_good();
      }
    }
    bool unwinding = true;
  } stop;
  if constexpr (std::is_void_v<decltype(call())>) {
    call();
    stop.unwinding = false;
  } else {
    const auto result = call();
    stop.unwinding = false;
    return result;
  }
}

// The same, for a call that gives a new reference, or null and an error, which is thrown.
template <typename Call>
nb::object result_of(Call call) {
  PyObject* const result = outlasting_exit(call);
  if (result == nullptr) {
    throw nb::python_error();
  }
  return nb::steal(result);
}

// Other threads run while it lives. It does nothing on a thread that does not hold the lock.
class Unlocked {
 public:
  explicit Unlocked(bool wanted = true) noexcept;
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked();

 private:
  PyThreadState* state_ = nullptr;
};

template <typename Call>
auto unlocked(Call call) {
  const Unlocked guard;
  return call();
}

// False if Python can no longer be entered, and then no Python object may be touched.
class Locked {
 public:
  Locked() noexcept;
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;
  ~Locked();

  explicit operator bool() const noexcept { return entered_; }

 private:
  PyGILState_STATE state_{};
  bool entered_;
};

// A reference to a Python object that any thread may copy or drop.
using Kept = std::shared_ptr<PyObject>;

Kept keep(nb::handle object);

// For others' functions and properties, which may be written in Python.
nb::object call_back(nb::handle function, const nb::tuple& arguments = {},
                     nb::handle keywords = {});
nb::object attribute_of(nb::handle object, const char* name);
bool has_attribute(nb::handle object, const char* name);

// For objects whose destructor may wait for a device or a disk.
template <typename T, typename... Arguments>
std::shared_ptr<T> make_slow(Arguments&&... arguments) {
  return {new T(std::forward<Arguments>(arguments)...), [](T* object) {
            const Unlocked guard;
            delete object;
          }};
}

}  // namespace tenure::python
