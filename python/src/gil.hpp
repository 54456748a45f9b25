// Giving up and taking the interpreter's lock, from any thread and at any time.
//
// While Python exits, it ends every other thread that asks for the lock by unwinding its stack,
// which aborts the process at the first C++ destructor. Here such a thread sleeps for good instead.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>

#include <memory>
#include <utility>

namespace tenure::python {

namespace nb = nanobind;

[[noreturn]] void sleep_for_good() noexcept;

// For a call of Python's C interface that may wait for the lock, as any that runs Python code may.
template <typename Call>
auto outlasting_exit(Call call) {
  try {
    return call();
  } catch (const abi::__forced_unwind&) {
    sleep_for_good();
  }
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

// For the user's own functions, which may run for any length of time.
nb::object call_back(nb::handle function, const nb::tuple& arguments);

// For objects whose destructor may wait for a device or a disk.
template <typename T, typename... Arguments>
std::shared_ptr<T> make_slow(Arguments&&... arguments) {
  return {new T(std::forward<Arguments>(arguments)...), [](T* object) {
            const Unlocked guard;
            delete object;
          }};
}

}  // namespace tenure::python
