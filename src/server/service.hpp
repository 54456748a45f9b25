// What all the connections of one server share. It outlives them, and is thread-safe.
#pragma once

#include <atomic>

#include "server/shared_memory.hpp"
#include "tenure/store_server.hpp"
#include "tiers/store/local_store.hpp"

namespace tenure::server {

struct Service {
  Service(const std::vector<Tier>& tiers, const StoreOptions& store_options, ServerOptions given)
      : options(std::move(given)),
        timeout(
            std::min<std::chrono::milliseconds>(store_options.timeout, std::chrono::years(100))),
        store(tiers, store_options, memory) {}

  void log(const std::string& line) const {
    if (options.log) {
      options.log(line);
    }
  }

  const ServerOptions options;
  const std::chrono::milliseconds timeout;
  const std::shared_ptr<SharedMemory> memory = std::make_shared<SharedMemory>();
  LocalStore store;
  std::atomic<std::size_t> clients{0};
};

}  // namespace tenure::server
