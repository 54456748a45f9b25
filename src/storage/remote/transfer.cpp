// From a caller's batch to a job, and the handle that waits for it.
#include "tenure/transfer.hpp"

#include <ostream>
#include <thread>

#include "os/wait.hpp"
#include "storage/remote/agent_state.hpp"
#include "storage/remote/passage.hpp"

namespace tenure {

struct __attribute__((visibility("hidden"))) Transfer::State {
  State() = default;
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  // Whoever interrupts one wait does not want to sit through the rest of that agent's.
  ~State() {
    if (!outcome.valid() || fork_guard.inherited()) {
      return;
    }
    const auto owner = agent.lock();
    if (owner && (owner->interrupts != interrupts_before ||
                  !succeeds([&] { wait_until(interruptibly::never); }))) {
      owner->cancel(job);
    }
    outcome.wait();
  }

  bool wait_until(remote::Clock::time_point time) const {
    try {
      return interruptibly::wait(end(), time);
    } catch (const Interrupted&) {
      if (const auto owner = agent.lock()) {
        ++owner->interrupts;
      }
      throw;
    }
  }

  const std::shared_future<remote::Outcome>& end() const {
    if (fork_guard.inherited()) {
      throw Error(ErrorCode::not_accessible, "the transfer belongs to the parent process");
    }
    return outcome;
  }

  const ForkGuard fork_guard{false};
  std::vector<View> views;
  std::shared_future<remote::Outcome> outcome;
  std::weak_ptr<TransferAgent::State> agent;
  std::weak_ptr<remote::Job> job;
  std::uint64_t interrupts_before = 0;
};

namespace {

using remote::Direction;
using remote::Job;

void require_of_batch(bool holds, std::string_view rule) {
  if (!holds) {
    throw Error(ErrorCode::invalid_argument, std::string(rule));
  }
}

void check_pair(const TransferPair& pair, Direction direction, const std::string& peer) {
  const Region& local = pair.local.region();
  require_of_batch(pair.remote.agent == peer, "a batch's descriptors must all be of one agent");
  require_of_batch(!local.place.remote(), "a transfer needs one local side");
  if (local.size != pair.remote.size) {
    throw Error(ErrorCode::invalid_argument, "cannot transfer between " + to_string(local) +
                                                 " and a descriptor of " +
                                                 std::to_string(pair.remote.size) + " bytes");
  }
  if (pair.remote.size > unlimited - pair.remote.address) {
    throw Error(ErrorCode::out_of_bounds, "the descriptor's range wraps around");
  }
  if (direction == Direction::read && local.place.read_only()) {
    throw Error(ErrorCode::read_only, to_string(local) + " are read-only");
  }
}

std::optional<std::string> notification_of(std::span<const TransferPair> batch,
                                           const TransferOptions& options) {
  std::optional<std::string> chosen = options.notification;
  for (const TransferPair& pair : batch) {
    if (pair.remote.notification && !options.notification) {
      require_of_batch(!chosen || chosen == pair.remote.notification,
                       "a batch sends one notification, but its descriptors have several");
      chosen = pair.remote.notification;
    }
  }
  require_of_batch(!chosen || chosen->size() <= remote::Inbox::longest_message,
                   "a notification has at most 65536 bytes");
  return chosen;
}

std::shared_ptr<Job> make_job(const std::string& peer, std::chrono::milliseconds timeout) {
  require_of_batch(timeout.count() > 0, "a timeout must be at least 1 ms");
  auto job = std::make_shared<Job>();
  job->peer = peer;
  job->timeout = timeout;
  job->deadline = remote::time_after(timeout);
  return job;
}

// Waking a waiter that sleeps would take the engine's thread a tenth of its time in shared memory.
void poll_briefly(const std::shared_future<remote::Outcome>& outcome) {
  const auto until = remote::Clock::now() + std::chrono::microseconds(300);
  while (outcome.wait_for(std::chrono::seconds(0)) != std::future_status::ready &&
         remote::Clock::now() < until) {
    std::this_thread::yield();
  }
}

// An agent's own descriptors need no engine.
void run_here(remote::Self& self, const Job& job) {
  for (const remote::Leg& leg : job.legs) {
    const remote::Grants::Pin pin(self.grants, leg.generation, leg.address, leg.local.size,
                                  job.direction);
    const bool reads = job.direction == Direction::read;
    copy(reads ? leg.local : pin.region(), reads ? pin.region() : leg.local);
    synchronize(pin.region().place, {});
    synchronize(leg.local.place, {});
  }
  if (job.notification) {
    self.inbox.require_room();
    self.inbox.put({self.name, *job.notification});
  }
}

}  // namespace

Transfer TransferAgent::State::transfer(Direction direction, std::span<const TransferPair> batch,
                                        const TransferOptions& options) {
  if (batch.empty()) {
    require_of_batch(!options.notification, "an empty batch has no peer to notify");
    return {};
  }
  std::shared_ptr<Job> job =
      make_job(batch.front().remote.agent, options.timeout.value_or(self.options.timeout));
  job->direction = direction;
  job->notification = notification_of(batch, options);
  auto state = std::make_unique<Transfer::State>();
  std::optional<Place> waited_for;
  for (const TransferPair& pair : batch) {
    check_pair(pair, direction, job->peer);
    const Descriptor& far = pair.remote;
    if (far.size == 0) {
      continue;
    }
    job->legs.push_back(
        {pair.local.region(), far.memory_type, far.device_id, far.address, far.generation});
    state->views.push_back(pair.local);
    if (std::exchange(waited_for, pair.local.place()) != pair.local.place()) {
      synchronize(pair.local.place(), options.stream);
    }
  }
  state->outcome = job->promise.future();
  state->agent = weak_from_this();
  state->job = job;
  state->interrupts_before = interrupts;
  post(std::move(job));
  return Transfer(std::move(state));
}

std::string TransferAgent::State::add_peer(std::string_view metadata) {
  std::shared_ptr<Job> greeting = make_job("", self.options.timeout);
  const std::shared_future<remote::Outcome> outcome = greeting->promise.future();
  const std::weak_ptr<Job> posted = greeting;
  std::string peer;
  thread().call([&](auto& engine) { peer = engine.add_peer(metadata, std::move(greeting)); });
  Undo undo([&] {
    cancel(posted);
    outcome.wait();
  });
  interruptibly::wait(outcome);
  undo.dismiss();
  remote::throw_if_failed(outcome.get());
  return peer;
}

void TransferAgent::State::cancel(const std::weak_ptr<Job>& job) noexcept {
  succeeds([&] {  // or else it ends with the agent, or by its own deadline
    thread().post([job](remote::Engine& engine) {
      if (const std::shared_ptr<Job> running = job.lock()) {
        running->deadline = remote::Clock::now();
        engine.review_deadlines();
      }
    });
  });
}

void TransferAgent::State::post(std::shared_ptr<Job> job) {
  remote::EngineThread& runner = thread();
  runner.post([this, posted = std::move(job)](remote::Engine& engine) {
    if (posted->peer == self.name) {
      posted->end(remote::attempt([&] { run_here(self, *posted); }));
    } else if (remote::Outcome refusal = remote::attempt([&] {
                 require_peer(engine, posted->peer);
                 engine.start(posted);
               })) {
      posted->end(std::move(refusal));
    }
  });
}

Transfer::Transfer() noexcept = default;
Transfer::Transfer(std::unique_ptr<State> state) noexcept : state_(std::move(state)) {}
Transfer::Transfer(Transfer&& other) noexcept = default;
Transfer& Transfer::operator=(Transfer&& other) noexcept = default;
Transfer::~Transfer() = default;

bool Transfer::done(std::chrono::milliseconds patience) const {
  return !state_ || state_->wait_until(remote::time_after(patience));
}

void Transfer::wait() const {
  if (state_) {
    poll_briefly(state_->end());
    state_->wait_until(interruptibly::never);
    remote::throw_if_failed(state_->end().get());
  }
}

std::ostream& operator<<(std::ostream& out, const Transfer& transfer) {
  if (!transfer.done()) {
    return out << "transfer in progress";
  }
  const remote::Outcome outcome = remote::attempt([&] { transfer.wait(); });
  return outcome ? out << "failed transfer: " << outcome->message : out << "finished transfer";
}

}  // namespace tenure
