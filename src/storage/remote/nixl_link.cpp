#include "storage/remote/nixl_link.hpp"

#include "base/undo.hpp"

namespace tenure::remote::nixl {
namespace {

constexpr std::size_t most_abandoned = 256 * MiB;
constexpr std::chrono::milliseconds verdict_patience{100};

bool has_rdma(const AgentOptions& options) {
  return interface_list(options).find(':') != std::string::npos;
}

Fault lost_connection() {
  return {ErrorCode::transport,
          "the connection was lost: it is gone, or has taken memory back and has new metadata"};
}

}  // namespace

Link::Link(const Api& api, const Self& self, std::string_view metadata)
    : stages_(!has_rdma(self.options)),
      trailer_(Trailer::of(metadata)),
      agent_(std::in_place, api, self) {
  peer_ = agent_->load(trailer_ ? trailer_->metadata : metadata);
}

bool Link::awaited() const noexcept {
  return !unasked_.empty() ||
         std::any_of(requests_.begin(), requests_.end(), [](const Request& request) {
           return !request.abandoned() && request.job().deadline != Clock::time_point::max();
         });
}

void Link::start(std::shared_ptr<Job> job) {
  if (trailer_) {
    unasked_.push_back(std::move(job));
  } else {
    post(std::move(job));
  }
}

// False if it was refused before anything was sent.
bool Link::post(std::shared_ptr<Job> job) {
  if (job->legs.empty()) {
    job->end(attempt([&] {
      if (job->notification) {
        agent_->notify(peer_, *job->notification);
      }
    }));
    return true;
  }
  const auto request = requests_.emplace(requests_.end(), std::move(job));
  if (Outcome refusal = attempt([&] { request->prepare(*agent_, stages_); })) {
    end(request, std::move(refusal));
    return false;
  }
  if (request->post(*agent_) < 0) {
    fail_all(lost_connection());
  }
  return true;
}

bool Link::step() {
  const bool worked = step_requests();
  return step_questions() || worked;
}

bool Link::step_requests() {
  bool worked = false;
  std::size_t abandoned = 0;
  for (auto next = requests_.begin(); next != requests_.end();) {
    const auto request = next++;
    const int status = request->status(*agent_);
    if (status == success) {
      end(request, attempt([&] { request->store(); }));
      worked = true;
    } else if (status != in_progress) {
      fail_all(lost_connection());
      return true;
    } else if (request->abandoned()) {
      abandoned += request->size();
    } else if (Clock::now() >= request->job().deadline) {
      if (!stages_ || abandoned > most_abandoned) {
        fail_all(request->job().lateness());
        return true;
      }
      request->abandon(request->job().lateness());
    }
  }
  return worked;
}

// One question is open at a time. The transfers that follow them overlap.
bool Link::step_questions() {
  const Clock::time_point now = Clock::now();
  for (auto next = unasked_.begin(); next != unasked_.end();) {
    if (const auto job = next++; now >= (*job)->deadline) {
      if (job == unasked_.begin() && question_) {
        send_end(std::exchange(question_, std::nullopt)->id);
      }
      (*job)->end((*job)->lateness());
      unasked_.erase(job);
    }
  }
  if (slot_read_.valid()) {
    if (slot_read_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
      return false;
    }
    const Outcome failure = std::exchange(slot_read_, {}).get();
    if (question_ && failure) {
      fail_all(lost_connection());
    } else if (const auto verdict =
                   question_ ? Verdict::deserialize(slot_, question_->id) : std::nullopt) {
      take(*verdict);
    }
    return true;
  }
  if (!unasked_.empty() && attempt([&] { ask(); })) {
    fail_all(lost_connection());
  }
  return false;
}

// Asks, unless it has just done so, and starts to read the verdict's slot.
void Link::ask() {
  if (!question_) {
    question_ = {++last_id_};
  }
  if (Clock::now() >= question_->ask_again_at) {
    const Job& job = *unasked_.front();
    Message message{.id = question_->id, .edition = trailer_->edition, .direction = job.direction};
    for (const Leg& leg : job.legs) {
      message.ranges.push_back({leg.generation, leg.address, leg.local.size});
    }
    if (job.notification) {
      message.notification.emplace();
    }
    agent_->notify(peer_, message.serialize());
    question_->ask_again_at = Clock::now() + verdict_patience;
  }
  auto read = std::make_shared<Job>();
  read->peer = peer_;
  read->deadline = Clock::time_point::max();
  read->legs.push_back({.local = {{}, reinterpret_cast<Address>(slot_.data()), slot_.size()},
                        .address = trailer_->verdicts + Verdict::offset_of(question_->id)});
  slot_read_ = read->promise.future();
  post(std::move(read));
}

void Link::take(Verdict verdict) {
  const std::uint64_t id = std::exchange(question_, std::nullopt)->id;
  std::shared_ptr<Job> job = std::move(unasked_.front());
  unasked_.pop_front();
  Undo unpin([&] { send_end(id); });  // also of a refusal, since a repeated question may be granted
  if (verdict.refusal) {
    job->end(std::move(verdict.refusal));
    return;
  }
  for (Leg& leg : job->legs) {
    leg = {.local = leg.local, .address = leg.address};
  }
  job->notification =
      Message{.type = Message::Type::end, .id = id, .notification = job->notification}.serialize();
  if (post(std::move(job))) {
    unpin.dismiss();
  }
}

void Link::send_end(std::uint64_t id) noexcept {
  if (agent_) {
    succeeds(
        [&] { agent_->notify(peer_, Message{.type = Message::Type::end, .id = id}.serialize()); });
  }
}

void Link::fail_all(const Fault& fault) {
  destroy_agent();
  for (; !requests_.empty(); requests_.pop_front()) {
    requests_.front().job().end(fault);
  }
  for (; !unasked_.empty(); unasked_.pop_front()) {
    unasked_.front()->end(fault);
  }
}

void Link::end(std::list<Request>::iterator request, Outcome outcome) {
  request->release(*agent_);
  request->deregister(*agent_);
  request->job().end(std::move(outcome));
  requests_.erase(request);
}

void Link::destroy_agent() noexcept {
  if (question_) {
    send_end(std::exchange(question_, std::nullopt)->id);
  }
  if (agent_) {
    for (Request& request : requests_) {
      request.release(*agent_);
    }
    agent_.reset();
  }
}

}  // namespace tenure::remote::nixl
