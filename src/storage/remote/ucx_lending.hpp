// Between processes of one machine, UCX has the kernel copy large chunks, which pins every page.
// Bytes in a memory file need none of that: their sender lends them, and the receiver maps the file
// for reading and copies them itself. So still no process writes another's memory.
//
//   sender: lend        receiver: taken, or declined, after which UCX carries the bytes
//   sender: forget, when a window that it has lent from is deregistered
#pragma once

#include "storage/remote/shared_windows.hpp"
#include "storage/remote/ucx_module.hpp"

namespace tenure::remote::ucx {

// Its mailboxes behave as those of `plain` do. `windows` outlives it.
std::unique_ptr<Network> with_lending(std::unique_ptr<Network> plain, const SharedWindows& windows);

}  // namespace tenure::remote::ucx
