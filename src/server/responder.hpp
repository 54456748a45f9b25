// Carries out one client's requests on the server's store, and trusts nothing in them. It knows no
// socket. Thread-safe.
#pragma once

#include <deque>

#include "server/client_holds.hpp"

namespace tenure::server {

class Responder {
 public:
  explicit Responder(Service& service) noexcept : service_(service), holds_(service) {}

  // A call that fails has its error in the reply. Throws `ProtocolError` and `Interrupted`.
  Reply answer(const Request& request);

  ClientHolds& holds() noexcept { return holds_; }

 private:
  struct Subscription {
    std::unique_ptr<BlockEvents> events;
    std::deque<BlockEvent> taken{};  // and not yet sent
  };

  Reply carry_out(const Request& request, const Blocks& blocks);
  Reply hold(const Request& request, const Blocks& blocks);
  Reply publish(const Request& request, const Blocks& blocks);
  Reply lend(HeldSlots held, HoldKind kind);
  Reply serve_subscription(const Request& request);

  Service& service_;
  ClientHolds holds_;
  std::mutex subscriptions_mutex_;
  std::map<std::uint64_t, Subscription> subscriptions_;
};

}  // namespace tenure::server
