// The end of a block store that the program never closes.
#include <unistd.h>

#include "bindings.hpp"
#include "blocks.hpp"

namespace tenure::python {
namespace {

// Nothing can be raised where an object is dropped, so Ctrl-C is delivered again afterwards.
void close_dropped_store(BlockStore& store) noexcept {
  const Locked locked;
  if (!locked || Py_IsInitialized() == 0) {
    return;
  }
  const nb::error_scope pending;
  try {
    unlocked([&] { store.close(std::nothrow); });
  } catch (nb::python_error& error) {
    error.matches(PyExc_KeyboardInterrupt) ? PyErr_SetInterrupt()
                                           : error.discard_as_unraisable("closing a block store");
  }
}

}  // namespace

std::shared_ptr<BlockStore> slow_to_drop(std::shared_ptr<BlockStore> store) {
  BlockStore* const bare = store.get();
  return {bare, [kept = std::move(store)](BlockStore* dropped) mutable {
            close_dropped_store(*dropped);
            const Unlocked guard;
            kept.reset();
          }};
}

// The library flushes at `exit`, but by then Ctrl-C has no effect, and a child of `multiprocessing`
// never gets there.
void flush_stores_when_python_ends() {
  static pid_t arranged = 0;
  if (std::exchange(arranged, ::getpid()) == ::getpid()) {
    return;
  }
  const nb::object flush = nb::cpp_function([] { unlocked(flush_open_stores); });
  call_back(nb::module_::import_("atexit").attr("register"), nb::make_tuple(flush));
  const nb::object modules = nb::module_::import_("sys").attr("modules");
  if (const nb::object util = modules.attr("get")("multiprocessing.util"); !util.is_none()) {
    call_back(util.attr("Finalize"), nb::make_tuple(nb::none(), flush, nb::tuple(), nb::none(), 0));
  }
}

}  // namespace tenure::python
