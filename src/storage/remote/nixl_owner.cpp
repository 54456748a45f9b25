#include "storage/remote/nixl_owner.hpp"

#include "base/arithmetic.hpp"
#include "base/undo.hpp"

namespace tenure::remote::nixl {

Owner::Owner(const Api& api, Self& self) : api_(api), self_(self) {
  for_tenures();
}

void Owner::expose(std::uint64_t generation, const Region& region) {
  if (!is_plain(region.place) || region.place.read_only()) {
    throw Error(region.place.read_only() ? ErrorCode::read_only : ErrorCode::not_accessible,
                "cannot register " + to_string(region) +
                    ": under NIXL only host, shm and pinned memory can be; use the engine ucx");
  }
  if (region.size == 0) {
    return;
  }
  const Span span{Passage(region).bytes()};
  const Agent& agent = for_tenures();
  agent.add_memory({&span, 1});
  Undo undo([&] {
    agent.remove_memory({&span, 1});
    exposed_.erase(generation);
  });
  exposed_.emplace(generation, Exposed{span, ++edition_});
  if (for_nixl_) {
    for_nixl_->add_memory({&span, 1});
  }
  undo.dismiss();
}

void Owner::withdraw(std::uint64_t generation) noexcept {
  succeeds([&] { take_messages(); });
  const auto holds = [&](const auto& entry) {
    return std::any_of(entry.second.begin(), entry.second.end(),
                       [&](const Grants::Pin& pin) { return pin.holds(generation); });
  };
  if (std::any_of(pins_.begin(), pins_.end(), holds)) {
    for_tenures_.reset();
    pins_.clear();
  }
  const auto node = exposed_.extract(generation);
  if (node.empty()) {
    return;
  }
  if (for_nixl_ && node.mapped().published) {
    succeeds([&] { take_notifications(); });
    for_nixl_.reset();
  }
  for (const Agent* agent : {for_tenures_.get(), for_nixl_.get()}) {
    if (agent != nullptr) {
      agent->remove_memory({&node.mapped().span, 1});
    }
  }
}

std::string Owner::metadata() {
  const Trailer trailer{identity_, edition_, reinterpret_cast<Address>(verdicts_.data()),
                        for_tenures().metadata()};
  std::string bytes = trailer.appended_to(for_nixl().metadata());
  for (auto& [generation, exposed] : exposed_) {
    exposed.published = true;
  }
  return bytes;
}

bool Owner::step() {
  const bool notified = !self_.inbox.full() && take_notifications();
  return take_messages() || notified;
}

bool Owner::in_demand() const noexcept {
  return Clock::now() < asked_at_ + std::chrono::milliseconds(50);
}

std::unique_ptr<Agent> Owner::make_agent() const {
  auto agent = std::make_unique<Agent>(api_, self_);
  for (const auto& [generation, exposed] : exposed_) {
    agent->add_memory({&exposed.span, 1});
  }
  return agent;
}

const Agent& Owner::for_tenures() {
  if (!for_tenures_) {
    std::unique_ptr<Agent> agent = make_agent();
    const Span table{std::as_bytes(std::span(verdicts_))};
    agent->add_memory({&table, 1});
    for_tenures_ = std::move(agent);
  }
  return *for_tenures_;
}

const Agent& Owner::for_nixl() {
  if (!for_nixl_) {
    for_nixl_ = make_agent();
    for (auto& [generation, exposed] : exposed_) {
      exposed.published = false;
    }
  }
  return *for_nixl_;
}

bool Owner::take_notifications() {
  const auto keep = [&](Notification taken) { self_.inbox.put(std::move(taken)); };
  return for_nixl_ && for_nixl_->take_notifications(keep);
}

bool Owner::take_messages() {
  return for_tenures_ && for_tenures_->take_notifications([&](Notification taken) {
    Message message;
    if (attempt([&] { message = Message::deserialize(taken.message); })) {
      return;
    }
    if (message.type == Message::Type::ask) {
      answer(message);
      return;
    }
    pins_.erase(message.id);  // first, so that whoever is notified can free the memory at once
    if (message.notification) {
      self_.inbox.put({std::move(taken.agent), std::move(*message.notification)});
    }
  });
}

void Owner::answer(const Message& ask) {
  asked_at_ = Clock::now();
  const Verdict verdict{attempt([&] {
    if (!pins_.contains(ask.id)) {
      pins_.emplace(ask.id, pin(ask));
    }
  })};
  verdict.serialize(ask.id).copy(&verdicts_[Verdict::offset_of(ask.id)], Verdict::size);
}

std::list<Grants::Pin> Owner::pin(const Message& ask) const {
  if (ask.notification) {
    self_.inbox.require_room();
  }
  std::list<Grants::Pin> pins;
  for (const Message::Range& range : ask.ranges) {
    const std::uint64_t generation =
        range.generation != 0 ? range.generation : generation_at(range, ask.edition);
    const Grants::Pin& held =
        pins.emplace_back(self_.grants, generation, range.address, range.size, ask.direction);
    // The caller could otherwise use the key of an earlier registration of those addresses.
    const auto whole = exposed_.find(held.whole_generation());
    if (whole == exposed_.end() || whole->second.edition > ask.edition) {
      throw Error(ErrorCode::not_registered,
                  "the memory was registered after the metadata was taken");
    }
  }
  return pins;
}

std::uint64_t Owner::generation_at(const Message::Range& range, std::uint64_t edition) const {
  for (const auto& [generation, exposed] : exposed_) {
    const std::span<const std::byte> bytes = exposed.span.bytes;
    const std::uint64_t offset = range.address - reinterpret_cast<Address>(bytes.data());
    if (exposed.edition <= edition && within(offset, range.size, bytes.size())) {
      return generation;
    }
  }
  throw Error(ErrorCode::not_registered, "its metadata does not cover the range");
}

}  // namespace tenure::remote::nixl
