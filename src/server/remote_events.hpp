// A subscription to a server's events. The server queues them, and `take` fetches them.
#pragma once

#include "server/link.hpp"

namespace tenure::server {

// It reports `lost` when the server goes away, and again when it has subscribed anew.
std::unique_ptr<BlockEvents> subscribe_through(std::shared_ptr<Link> link);

}  // namespace tenure::server
