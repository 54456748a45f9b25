#include "storage/remote/ucx_lending.hpp"

#include <cstring>
#include <deque>
#include <unordered_map>

#include "base/arithmetic.hpp"
#include "base/undo.hpp"
#include "storage/remote/ucx_protocol.hpp"

namespace tenure::remote::ucx {
namespace {

constexpr std::size_t most_in_a_round = 8 * MiB;  // half of what a caller has in flight

// In `lend` and `forget`, the header's `generation` is the id of the window.
class LendingMailbox final : public Mailbox {
 public:
  LendingMailbox(std::unique_ptr<Mailbox> plain, const SharedWindows& windows)
      : windows_(windows), plain_(std::move(plain)) {}

  std::string address() override { return plain_->address(); }
  void connect(const std::string& address) override { plain_->connect(address); }
  void send(const Header& header, std::string_view text) override { plain_->send(header, text); }
  int arm() override { return waiting_.empty() && copied_.empty() ? plain_->arm() : -1; }

  void offer(const Header& header, std::span<const std::byte> bytes) override {
    const SharedWindows::Entry* const entry = peer_declines_ ? nullptr : windows_.find(bytes);
    if (entry == nullptr) {
      plain_->offer(header, bytes);
      return;
    }
    lent_.emplace(header.id, bytes);
    const bool is_new = shown_.emplace(entry->id, entry->address).second;
    plain_->send({.type = lend,
                  .id = header.id,
                  .generation = entry->id,
                  .offset = reinterpret_cast<Address>(bytes.data()) - entry->address,
                  .length = bytes.size()},
                 is_new ? entry->window.serialize() : "");
  }

  void accept(const Event& offer, std::span<std::byte> to) override {
    if (offer.header.type != lend) {
      plain_->accept(offer, to);
      return;
    }
    std::memcpy(to.data(), offer.offered, to.size());
    copied_.push_back({Event::What::moved, offer.header});
    plain_->send({.type = taken, .id = offer.header.id});
  }

  bool progress(std::vector<Event>& events) override {
    const bool worked = plain_->progress(arrived_) || !waiting_.empty();
    events.clear();
    events.swap(copied_);
    for (Event& event : arrived_) {
      sort(event, events);
    }
    // A few at a time: all would leave the sender idle, and one would wake a waiter for each.
    // A window stays mapped until its offers have been accepted.
    for (std::size_t served = 0; !waiting_.empty() && served < most_in_a_round;) {
      const Event& next = waiting_.front();
      if (next.header.type == forget && served != 0) {
        break;
      }
      served += 1 + std::min(next.header.length, largest_chunk);
      serve(next, events);
      waiting_.pop_front();
    }
    if (std::exchange(removals_, windows_.removals()) != windows_.removals()) {
      recall();
    }
    return worked || !events.empty();
  }

 private:
  void sort(Event& event, std::vector<Event>& events) {
    const std::uint32_t type = event.what == Event::What::message ? event.header.type : hello;
    const auto loan = lent_.find(event.header.id);
    if (type == lend || type == forget) {
      waiting_.push_back(std::move(event));
    } else if (type == taken && loan != lent_.end()) {
      events.push_back({Event::What::moved, {.id = loan->first}});
      lent_.erase(loan);
    } else if (type == declined && loan != lent_.end()) {
      peer_declines_ = true;
      plain_->offer({.id = loan->first}, loan->second);
      lent_.erase(loan);
    } else {
      // An offer of UCX's must not pass for a loan.
      event.header.type = event.what == Event::What::offer ? hello : event.header.type;
      events.push_back(std::move(event));
    }
  }

  void serve(const Event& message, std::vector<Event>& events) {
    const Header& header = message.header;
    if (header.type == forget) {
      mapped_.erase(header.generation);
      return;
    }
    if (!message.text.empty()) {
      succeeds([&] {
        if (std::optional<Mapping> mapping = Window::deserialize(message.text).try_map()) {
          mapped_.emplace(header.generation, std::move(*mapping));
        }
      });
    }
    const auto found = mapped_.find(header.generation);
    if (found != mapped_.end() && within(header.offset, header.length, found->second.size())) {
      events.push_back({.what = Event::What::offer,
                        .header = header,
                        .offered = reinterpret_cast<void*>(found->second.address() + header.offset),
                        .size = header.length});
    } else {
      plain_->send({.type = declined, .id = header.id});
    }
  }

  // The peer's mapping would keep a file's memory from being freed.
  void recall() {
    for (auto next = shown_.begin(); next != shown_.end();) {
      const auto shown = next++;
      if (!windows_.has(shown->first, shown->second)) {
        plain_->send({.type = forget, .generation = shown->first});
        shown_.erase(shown);
      }
    }
  }

  const SharedWindows& windows_;
  std::uint64_t removals_ = 0;
  bool peer_declines_ = false;
  std::unordered_map<std::uint64_t, Address> shown_;                    // by window
  std::unordered_map<std::uint64_t, std::span<const std::byte>> lent_;  // by chunk
  std::unordered_map<std::uint64_t, Mapping> mapped_;                   // by the peer's window
  std::deque<Event> waiting_;
  std::vector<Event> arrived_;
  std::vector<Event> copied_;
  std::unique_ptr<Mailbox> plain_;
};

class LendingNetwork final : public Network {
 public:
  LendingNetwork(std::unique_ptr<Network> plain, const SharedWindows& windows)
      : plain_(std::move(plain)), windows_(windows) {}

  std::unique_ptr<Mailbox> make_mailbox() override {
    return std::make_unique<LendingMailbox>(plain_->make_mailbox(), windows_);
  }

  std::shared_ptr<void> prepare(std::span<const std::byte> bytes) override {
    return plain_->prepare(bytes);
  }

 private:
  std::unique_ptr<Network> plain_;
  const SharedWindows& windows_;
};

}  // namespace

std::unique_ptr<Network> with_lending(std::unique_ptr<Network> plain,
                                      const SharedWindows& windows) {
  return std::make_unique<LendingNetwork>(std::move(plain), windows);
}

}  // namespace tenure::remote::ucx
