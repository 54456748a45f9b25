#include "storage/remote/ucx_caller.hpp"

#include "base/undo.hpp"

namespace tenure::remote::ucx {
namespace {

constexpr std::size_t most_chunks = 48;  // fewer than UCX's queue in shared memory holds
constexpr std::size_t most_bytes = 16 * MiB;
constexpr int most_losses = 2;

Fault fault_of(const Event& refusal) {
  const bool is_known =
      refusal.header.code >= 1 && refusal.header.code <= static_cast<std::uint32_t>(ErrorCode::io);
  return {is_known ? static_cast<ErrorCode>(refusal.header.code) : ErrorCode::transport,
          printable(refusal.text)};
}

}  // namespace

Caller::Caller(Network& network, bool shares_memory, const Card& own, Card peer,
               std::uint64_t& hellos)
    : network_(network),
      shares_memory_(shares_memory),
      own_(own),
      peer_(std::move(peer)),
      hellos_(hellos) {}

void Caller::start(std::shared_ptr<Job> job) {
  next_deadline_ = std::min(next_deadline_, job->deadline);
  runs_.push_back({std::move(job)});
}

void Caller::fail_all(const Fault& fault) {
  disconnect();
  while (!runs_.empty()) {
    runs_.front().outcome = runs_.front().outcome.value_or(fault);
    end(runs_.begin());
  }
}

void Caller::reset() noexcept {
  disconnect();
  for (const Run& run : runs_) {
    run.job->promise.keep(Fault{ErrorCode::allocation_failed, "out of memory"});
  }
  runs_.clear();
}

bool Caller::step() {
  const bool worked = mailbox_ && mailbox_->progress(events_);
  for (std::size_t i = 0; worked && mailbox_ && i < events_.size(); ++i) {
    handle(events_[i]);
  }
  if (!runs_.empty() && Clock::now() >= next_deadline_) {
    expire();
  }
  // In shared memory, UCX does not notice a peer that dies before it has answered.
  if (mailbox_ && !welcomed_ && Clock::now() >= hello_again_at_) {
    disconnect();
    hello_patience_ = std::min(2 * hello_patience_, 32 * first_hello_patience);
  }
  if (!mailbox_ && !runs_.empty()) {
    if (const Outcome failure = attempt([&] { connect(); })) {
      fail_all({failure->code, "it is gone or unreachable: " + failure->message});
    }
    return true;
  }
  if (welcomed_) {
    ask();
  }
  return worked;
}

void Caller::prepare_to_sleep(Watch& watch) {
  if (mailbox_) {
    watch_mailbox(*mailbox_, watch);
  }
  if (!runs_.empty()) {
    watch.wake_by(welcomed_ ? next_deadline_ : std::min(next_deadline_, hello_again_at_));
  }
}

void Caller::connect() {
  mailbox_ = network_.make_mailbox();
  mailbox_->connect(shares_memory_ ? peer_.shared_address : peer_.network_address);
  Card card = own_;
  (shares_memory_ ? card.shared_address : card.network_address) = mailbox_->address();
  hello_id_ = ++hellos_;
  hello_again_at_ = Clock::now() + hello_patience_;
  mailbox_->send({.type = hello, .id = hello_id_, .generation = peer_.identity}, card.serialize());
}

void Caller::disconnect() noexcept {
  if (std::exchange(welcomed_, false)) {
    succeeds([&] { mailbox_->send({.type = bye}); });
  }
  mailbox_.reset();
  for (const auto& [id, chunk] : chunks_) {
    // Only `done` says that the owner still held the memory when these bytes were taken from it.
    if (chunk.run->job->direction == Direction::read && (chunk.moving || chunk.moved)) {
      chunk.passage.wipe();
    }
  }
  chunks_.clear();
  bytes_in_flight_ = 0;
}

// A live peer drops a connection to take memory back, so a lost one is made again.
void Caller::recover(const std::string& reason, bool is_loss) {
  if (!welcomed_) {
    fail_all({ErrorCode::transport, "it is gone or unreachable: " + reason});
    return;
  }
  disconnect();
  for (auto next = runs_.begin(); next != runs_.end();) {
    const auto run = next++;
    const bool may_have_notified = run->closing && run->job->notification;
    run->losses += is_loss && run->in_flight != 0 ? 1 : 0;
    if (!run->outcome && (may_have_notified || run->losses > most_losses)) {
      run->outcome = {ErrorCode::transport, "the connection was lost: " + reason};
    }
    if (run->outcome) {
      end(run);
    } else {
      *run = {.job = run->job, .losses = run->losses};
    }
  }
}

void Caller::expire() {
  const Clock::time_point now = Clock::now();
  bool must_drop = false;
  next_deadline_ = Clock::time_point::max();
  for (auto next = runs_.begin(); next != runs_.end();) {
    const auto run = next++;
    if (run->job->deadline > now) {
      next_deadline_ = std::min(next_deadline_, run->job->deadline);
      continue;
    }
    run->outcome = run->outcome.value_or(run->job->lateness());
    must_drop |= run->in_flight != 0;
    if (!welcomed_) {
      disconnect();  // before anyone hears of it and revives the peer: see docs/remote.md, on UCX
    }
    if (run->in_flight == 0) {
      end(run);
    }
  }
  if (must_drop && welcomed_) {
    recover("another transfer to it passed its deadline", false);
  }
}

void Caller::ask() {
  const auto has_room = [&] {
    return chunks_.size() < most_chunks && bytes_in_flight_ < most_bytes;
  };
  for (auto run = runs_.begin(); run != runs_.end() && has_room(); ++run) {
    const Job& job = *run->job;
    while (!run->outcome && run->leg < job.legs.size() && has_room()) {
      const Leg& leg = job.legs[run->leg];
      const std::size_t length = std::min(largest_chunk, leg.local.size - run->offset);
      const Type type = job.direction == Direction::read ? read : write;
      ask(run, {type, 0, 0, leg.generation, leg.address, leg.local.size, run->offset, length},
          leg.local.subregion(run->offset, length));
      if ((run->offset += length) == leg.local.size) {
        ++run->leg;
        run->offset = 0;
      }
    }
    if (run->leg == job.legs.size() && run->in_flight == 0) {
      run->closing = true;
      ask(run, {.type = job.notification ? notify : ping}, {}, job.notification.value_or(""));
    }
  }
}

void Caller::ask(Runs::iterator run, Header request, const Region& local, std::string_view text) {
  request.id = ++last_chunk_;
  chunks_.emplace(request.id, Chunk{run, Passage(local)});
  ++run->in_flight;
  bytes_in_flight_ += local.size;
  mailbox_->send(request, text);
}

void Caller::handle(const Event& event) {
  const bool is_message = event.what == Event::What::message;
  if (event.what == Event::What::broken) {
    recover(event.text);
  } else if (is_message && event.header.type == bye) {
    recover("it disconnected");
  } else if (is_message && event.header.type == welcome) {
    if (!welcomed_ && event.header.id == hello_id_) {
      const Outcome failure = attempt([&] { mailbox_->connect(event.text); });
      welcomed_ = !failure;
      hello_patience_ = first_hello_patience;
      if (failure) {
        recover(failure->message);
      }
    }
  } else if (const auto chunk = chunks_.find(event.header.id); chunk != chunks_.end()) {
    advance(chunk, event);
  }
}

void Caller::advance(Chunks::iterator position, const Event& event) {
  Chunk& chunk = position->second;
  const std::span<std::byte> bytes = chunk.passage.bytes();
  const bool reads = chunk.run->job->direction == Direction::read;
  const bool is_fresh = !chunk.moving && !chunk.moved;
  const bool is_message = event.what == Event::What::message;
  if (event.what == Event::What::offer && reads && is_fresh && event.size == bytes.size()) {
    chunk.moving = true;
    mailbox_->accept(event, bytes);
  } else if (is_message && event.header.type == ready && !reads && is_fresh) {
    if (Outcome failure = attempt([&] { chunk.passage.load(); })) {
      chunk.run->outcome = std::move(failure);
      recover("another transfer to it failed", false);  // the owner waits for these bytes
      return;
    }
    chunk.moving = true;
    mailbox_->offer({.id = position->first}, bytes);
  } else if (event.what == Event::What::moved) {
    chunk.moving = false;
    chunk.moved = true;
  } else if (is_message && (event.header.type == done || event.header.type == refused)) {
    chunk.answered = true;
    chunk.refused = event.header.type == refused;
    if (chunk.refused && !chunk.run->outcome) {
      chunk.run->outcome = fault_of(event);
    }
  } else {
    fail_all({ErrorCode::transport, "its answer makes no sense"});
    return;
  }
  if (chunk.answered && !chunk.moving && (chunk.moved || chunk.refused || bytes.empty())) {
    retire(position);
  }
}

void Caller::retire(Chunks::iterator position) {
  const Chunk& chunk = position->second;
  const auto run = chunk.run;
  const Job& job = *run->job;
  if (job.direction == Direction::read && !run->outcome) {
    run->outcome = attempt([&] { chunk.passage.store(); });
  }
  bytes_in_flight_ -= chunk.passage.bytes().size();
  chunks_.erase(position);
  const bool is_complete = run->leg == job.legs.size() && (run->closing || !job.notification);
  if (--run->in_flight == 0 && (run->outcome || is_complete)) {
    end(run);
  }
}

void Caller::end(Runs::iterator run) {
  has_answered_ |= !run->outcome;
  run->job->end(run->outcome);
  runs_.erase(run);
}

}  // namespace tenure::remote::ucx
