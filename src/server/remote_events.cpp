#include "server/remote_events.hpp"

#include "tenure/interrupt.hpp"

namespace tenure::server {
namespace {

class RemoteEvents final : public BlockEvents {
 public:
  explicit RemoteEvents(std::shared_ptr<Link> link) : link_(std::move(link)) {
    try {
      subscribe();
    } catch (const ServerAway&) {
    }
  }

  ~RemoteEvents() override {
    if (const auto connection = connection_.lock(); connection && !connection->is_inherited()) {
      connection->post(request(Call::unsubscribe));
    }
  }

  std::vector<BlockEvent> take() override {
    std::vector<BlockEvent> events;
    if (!succeeds([&] { link_->require_open(); })) {
      return events;
    }
    const InterruptScope none;  // a reply that nobody waits for would lose its events
    const std::lock_guard lock(mutex_);
    if (is_complete_ && succeeds([&] { fetch(events); })) {
      return events;
    }
    // A new server does not know the subscription, and a stalled one may have sent events late.
    const bool was_complete = std::exchange(is_complete_, false);
    if (succeeds([&] { subscribe(); }) || was_complete) {
      events.push_back({.kind = BlockEvent::Kind::lost});
    }
    return events;
  }

 private:
  Request request(Call call) const {
    Request request = make_request(call);
    request.subscription = number_;
    return request;
  }

  void subscribe() {
    connection_ = link_->call(request(Call::subscribe)).connection;
    is_complete_ = true;
  }

  void fetch(std::vector<BlockEvent>& events) {
    for (std::size_t left = 1; left != 0;) {
      const Answer answer = link_->call(request(Call::take_events));
      for (const auto& event : answer.reply.events) {
        events.push_back(from_wire(*event));
      }
      left = answer.reply.count;
    }
  }

  static inline std::atomic<std::uint64_t> last_number_{0};

  const std::shared_ptr<Link> link_;
  const std::uint64_t number_ = ++last_number_;
  std::mutex mutex_;
  std::weak_ptr<Connection> connection_;
  bool is_complete_ = false;  // the server has every event that has not been taken
};

}  // namespace

std::unique_ptr<BlockEvents> subscribe_through(std::shared_ptr<Link> link) {
  return std::make_unique<RemoteEvents>(std::move(link));
}

}  // namespace tenure::server
