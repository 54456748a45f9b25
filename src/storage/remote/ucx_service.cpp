#include "storage/remote/ucx_service.hpp"

#include "base/undo.hpp"

namespace tenure::remote::ucx {

// A request names the whole range of its descriptor, so that no chunk of a bad one moves.
Service::Access::Access(Grants& grants, const Header& request)
    : direction(request.type == read ? Direction::read : Direction::write),
      pin(grants, request.generation, request.address, request.size, direction),
      passage(pin.region().subregion(request.offset, std::min(request.length, largest_chunk))) {}

Service::Service(Self& self, Network& network, bool shares_memory, const Card& caller,
                 std::uint64_t hello_id)
    : self_(self),
      shares_memory_(shares_memory),
      caller_(caller.name),
      hello_id_(hello_id),
      mailbox_(network.make_mailbox()) {
  mailbox_->connect(shares_memory ? caller.shared_address : caller.network_address);
  mailbox_->send({.type = welcome, .id = hello_id}, mailbox_->address());
}

Service::~Service() {
  if (!over_) {
    succeeds([&] { mailbox_->send({.type = bye}); });
  }
  mailbox_.reset();
  // In shared memory this side does the copy, maybe after the caller has put its memory to new use.
  for (const auto& [id, access] : accesses_) {
    if (shares_memory_ && access.direction == Direction::write && access.moving) {
      access.passage.wipe();
    }
  }
}

bool Service::holds(std::uint64_t generation) const noexcept {
  return std::any_of(accesses_.begin(), accesses_.end(),
                     [&](const auto& access) { return access.second.pin.holds(generation); });
}

bool Service::step() {
  const bool worked = mailbox_->progress(events_);
  // A caller says goodbye before it lets go of its memory. So bytes that come without one are good.
  const bool has_left = std::any_of(events_.begin(), events_.end(), [](const Event& event) {
    return event.what == Event::What::message && event.header.type == bye;
  });
  for (const Event& event : events_) {
    if (!over_ && (!has_left || event.what == Event::What::message)) {
      handle(event);
    }
  }
  return worked;
}

void Service::prepare_to_sleep(Watch& watch) {
  watch_mailbox(*mailbox_, watch);
  if (!heard_) {
    watch.wake_by(given_up_at_);
  }
}

void Service::handle(const Event& event) {
  heard_ = true;
  const Header& header = event.header;
  const auto found = accesses_.find(header.id);
  Access* const access = found != accesses_.end() ? &found->second : nullptr;
  const bool is_request = event.what == Event::What::message && access == nullptr;
  if (is_request && (header.type == read || header.type == write)) {
    begin(header);
  } else if (is_request && header.type == ping) {
    answer(header.id, std::nullopt);
  } else if (is_request && header.type == notify) {
    const Outcome outcome = attempt([&] {
      self_.inbox.require_room();
      self_.inbox.put({caller_, event.text});
    });
    answer(header.id, outcome);
  } else if (event.what == Event::What::offer && access != nullptr && !access->moving &&
             event.size == access->passage.bytes().size()) {
    access->moving = true;
    mailbox_->accept(event, access->passage.bytes());
  } else if (event.what == Event::What::moved && access != nullptr) {
    const bool stores = access->direction == Direction::write;
    const Outcome outcome = stores ? attempt([&] { access->passage.store(); }) : std::nullopt;
    accesses_.erase(found);
    answer(header.id, outcome);
  } else {
    over_ = true;  // it is lost, has said goodbye, or makes no sense
  }
}

void Service::begin(const Header& request) {
  Access* access = nullptr;
  const Outcome refusal = attempt([&] {
    access = &accesses_.try_emplace(request.id, self_.grants, request).first->second;
    if (access->direction == Direction::read) {
      access->passage.load();
    }
  });
  if (refusal) {
    accesses_.erase(request.id);
    answer(request.id, refusal);
  } else if (access->direction == Direction::read) {
    access->moving = true;
    mailbox_->offer({.id = request.id}, access->passage.bytes());
  } else {
    mailbox_->send({.type = ready, .id = request.id});
  }
}

void Service::answer(std::uint64_t id, const Outcome& outcome) {
  if (outcome) {
    const auto code = static_cast<std::uint32_t>(outcome->code);
    mailbox_->send({.type = refused, .code = code, .id = id}, outcome->message);
  } else {
    mailbox_->send({.type = done, .id = id});
  }
}

}  // namespace tenure::remote::ucx
