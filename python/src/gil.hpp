// Giving up and taking the interpreter's lock, from any thread and at any time.
//
// While Python exits, it ends every other thread that asks for the lock by unwinding its stack,
// which aborts the process at the first C++ destructor. Here such a thread sleeps for good instead.
#pragma once

#include <nanobind/nanobind.h>

#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "tenure/interrupt.hpp"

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
// Ctrl-C does not end its waits, so it suits destructors. Other code uses `unlocked`.
class Unlocked {
 public:
  explicit Unlocked(bool wanted = true) noexcept;
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked();

 private:
  PyThreadState* state_ = nullptr;
  std::optional<InterruptScope> no_check_;
};

// Runs Python's signal handlers during the library's waits, and keeps what one of them raises.
class SignalCheck {
 public:
  // Python runs handlers only on its main thread. Called once, with the lock.
  static void find_main_thread();

  std::function<bool()> for_this_thread();
  void rethrow() const;

 private:
  bool handler_raised();

  std::exception_ptr raised_;
};

// Calls the library without the lock, if that is wanted. If a signal's handler raises, the call's
// wait ends and that exception is thrown, whatever the call made of being interrupted.
template <typename Call>
auto unlocked(Call call, bool wanted = true) {
  if (!wanted) {
    return call();
  }
  SignalCheck signals;
  const auto attempt = [&] {
    try {
      const Unlocked guard;
      const InterruptScope scope(signals.for_this_thread());
      return call();
    } catch (const std::exception&) {
      signals.rethrow();
      throw;
    }
  };
  if constexpr (std::is_void_v<decltype(call())>) {
    attempt();
    signals.rethrow();
  } else {
    auto result = attempt();
    signals.rethrow();
    return result;
  }
}

// The same for a destructor that holds the lock. What a handler raises is raised a moment later.
void wait_in_destructor(const std::function<void()>& wait) noexcept;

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
