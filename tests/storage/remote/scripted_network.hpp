// A network with no UCX behind it, on which a test plays the peer.
#pragma once

#include <algorithm>

#include "storage/remote/ucx_protocol.hpp"

namespace tenure::test {

// It has one live mailbox at a time, which fills whatever it accepts with 'x'.
class ScriptedNetwork final : public remote::ucx::Network {
 public:
  using Event = remote::ucx::Event;
  using Header = remote::ucx::Header;

  std::unique_ptr<remote::ucx::Mailbox> make_mailbox() override {
    arriving.clear();
    moving.clear();
    return std::make_unique<Box>(*this);
  }

  std::shared_ptr<void> prepare(std::span<const std::byte> /*bytes*/) override { return nullptr; }

  void say(const Header& header, std::string text = {}) {
    arriving.push_back({.header = header, .text = std::move(text)});
  }

  void offer(std::uint64_t id, std::size_t size) {
    arriving.push_back({.what = Event::What::offer, .header = {.id = id}, .size = size});
  }

  void finish_moving() {
    for (const Header& header : std::exchange(moving, {})) {
      arriving.push_back({.what = Event::What::moved, .header = header});
    }
  }

  std::vector<Event> arriving;
  std::vector<Header> sent;
  std::vector<Header> moving;  // offered or accepted

 private:
  struct Box final : remote::ucx::Mailbox {
    explicit Box(ScriptedNetwork& network) : script(network) {}

    std::string address() override { return "here"; }
    void connect(const std::string& /*address*/) override {}
    int arm() override { return -1; }

    void send(const Header& header, std::string_view /*text*/) override {
      script.sent.push_back(header);
    }

    void offer(const Header& header, std::span<const std::byte> /*bytes*/) override {
      script.moving.push_back(header);
    }

    void accept(const Event& offer, std::span<std::byte> to) override {
      std::fill_n(to.data(), offer.size, std::byte{'x'});
      script.moving.push_back(offer.header);
    }

    bool progress(std::vector<Event>& events) override {
      events = std::exchange(script.arriving, {});
      return !events.empty();
    }

    ScriptedNetwork& script;
  };
};

}  // namespace tenure::test
