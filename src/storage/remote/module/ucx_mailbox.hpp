// What the two files of libtenure_ucx.so share.
#pragma once

#include <ucp/api/ucp.h>

#include "storage/remote/ucx_module.hpp"

namespace tenure::remote::ucx {

std::unique_ptr<Mailbox> make_worker(ucp_context_h context);

// Throws `transport` unless the status is good, with what UCX last logged on this thread.
void check(ucs_status_t status, const char* action);

}  // namespace tenure::remote::ucx
