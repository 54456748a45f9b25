#include "verdict/failure.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "replay/player.hpp"
#include "replay/replay.hpp"
#include "tenure/sim.hpp"
#include "verdict/segments.hpp"

namespace tenure::verdict {
namespace {

trace::Trace ending_with(const trace::Trace& trace, const trace::Refusal& request) {
  trace::Trace cut;
  std::size_t live = 0;
  for (std::size_t index = 0; index < request.position; ++index) {
    const trace::Event& event = cut.events.emplace_back(trace.events[index]);
    if (event.action == trace::Event::Action::allocate) {
      cut.sizes.push_back(trace.sizes[event.block]);
      cut.origins.push_back(trace.origin_of(event.block));
    }
    live = live_after(trace, event, live);
    cut.peak_live_bytes = std::max(cut.peak_live_bytes, live);
  }
  const auto block = static_cast<trace::BlockId>(cut.sizes.size());
  cut.events.push_back({trace::Event::Action::allocate, block, request.stream});
  cut.sizes.push_back(std::max<std::size_t>(request.size, 1));
  cut.origins.push_back(request.origin);
  cut.texts = trace.texts;
  cut.addresses = trace.addresses;
  cut.addresses.resize(std::min<std::size_t>(cut.addresses.size(), block));
  cut.private_segments = trace.private_segments;
  std::erase_if(cut.private_segments, [&](const auto& one) { return one.first_block >= block; });
  cut.peak_live_bytes = std::max(cut.peak_live_bytes, saturating_add(live, request.size));
  return cut;
}

Trial::Outcome outcome_of(const trace::Trace& cut, const replay::Candidate& candidate,
                          std::size_t capacity) {
  const replay::Instance instance = candidate.simulate(capacity);
  if (!instance.allocator) {
    return Trial::Outcome::stopped_earlier;
  }
  const std::optional<replay::Refusal> refusal =
      replay::Player(cut, *instance.allocator).play(false);
  if (!refusal) {
    return Trial::Outcome::served;
  }
  return refusal->event + 1 == cut.events.size() ? Trial::Outcome::refused
                                                 : Trial::Outcome::stopped_earlier;
}

Cause cause_of(const Failure& failure) {
  const std::size_t size = failure.request.size;
  if (!failure.room_bytes) {
    return Cause::unknown;
  }
  if (saturating_add(failure.live_bytes, size) > *failure.room_bytes) {
    return Cause::live_data;
  }
  if (!failure.breakdown) {
    return Cause::unknown;
  }
  // No request makes PyTorch ask the driver for more than this beyond it.
  const std::size_t unreserved =
      saturating_subtract(*failure.room_bytes, failure.breakdown->reserved());
  if (unreserved >= saturating_add(size, large_page_size)) {
    return Cause::limit;
  }
  const bool nearly = unreserved >= size && failure.breakdown->waste() < size;
  return nearly ? Cause::rounding : failure.breakdown->largest_waste();
}

Failure explain(const trace::Trace& trace, const Holders& holders, const trace::Refusal& request,
                const std::vector<trace::Segment>& segments, std::optional<std::size_t> capacity) {
  Failure failure;
  failure.request = request;
  if (request.origin.stack != 0) {
    failure.asker = holders.of_stack(request.origin.stack);
  }
  failure.holdings = holders.at(request.position);
  const std::size_t pending = pending_bytes(trace, request.position);
  for (const Holding& holding : failure.holdings) {
    failure.live_bytes += holding.bytes;
  }
  failure.live_bytes -= pending;

  const Breakdown parts = break_down_segments(segments, &request);
  const std::size_t reserved = request.reserved_bytes.value_or(parts.reserved());
  if (!segments.empty() && parts.reserved() == reserved) {
    failure.breakdown = parts;
  } else if (request.reserved_bytes && reserved >= failure.live_bytes + pending) {
    failure.breakdown = {.live = failure.live_bytes,
                         .fragmentation = reserved - failure.live_bytes - pending,
                         .stranded = pending,
                         .pending = pending};
  }
  failure.room_bytes = capacity;
  if (request.device_free_bytes) {
    const std::size_t held = std::max(reserved, failure.live_bytes + pending);
    failure.room_bytes = saturating_add(held, *request.device_free_bytes);
  }
  return failure;
}

// PyTorch gives back what is wholly free before it fails.
void estimate_room(Failure& failure, const trace::Trace& trace, bool expandable) {
  const std::string name(expandable ? replay::expandable_model : replay::plain_model);
  const replay::Candidate model = replay::Candidate(name).suited_to(trace);
  std::vector<trace::Segment> segments = segments_at(
      trace, replay::replayed_layout(trace, model, {}), failure.request.position, expandable);
  std::erase_if(segments, [](const trace::Segment& segment) {
    return segment.blocks.size() == 1 && segment.blocks.front().requested == 0;
  });
  if (!segments.empty()) {
    failure.breakdown = break_down_segments(segments, &failure.request);
    failure.breakdown->cached = 0;
    failure.room_bytes =
        saturating_add(failure.breakdown->reserved(), *failure.request.device_free_bytes);
    failure.estimated = true;
  }
}

// The room lay between what the allocator held and the size of the device. Either will do for it
// where the cause is the same all the way between them.
std::optional<std::size_t> telling_bound(const Failure& failure, const trace::Trace& trace) {
  const std::size_t needed = saturating_add(failure.live_bytes, failure.request.size);
  if (trace.device_capacity && needed > *trace.device_capacity) {
    return trace.device_capacity;
  }
  return failure.request.reserved_bytes >= needed ? failure.request.reserved_bytes : std::nullopt;
}

// A program that only saves its state or prints the error allocates too: at most a copy or two of
// what it holds. So the less is known of a good end, the more work it must be seen to do.
bool got_over(const trace::Trace& trace, const trace::Refusal& request) {
  std::size_t allocated = 0;
  std::size_t freed_again = 0;
  std::optional<trace::BlockId> first;
  for (std::size_t index = request.position; index < trace.events.size(); ++index) {
    const trace::Event& event = trace.events[index];
    if (trace.is_mapped(trace.origin_of(event.block))) {
      continue;
    }
    if (event.action == trace::Event::Action::allocate) {
      first = first.value_or(event.block);
      allocated = saturating_add(allocated, trace.sizes[event.block]);
    } else if (event.action == trace::Event::Action::free && first && event.block >= *first) {
      freed_again = saturating_add(freed_again, trace.sizes[event.block]);
    }
  }
  if (trace.program_failed == true) {
    return freed_again / 2 > trace.peak_live_bytes;
  }
  const std::size_t work = trace.program_failed == false ? allocated : freed_again;
  return allocated != 0 && (allocated >= request.size / 4 || work >= trace.peak_live_bytes / 4);
}

// The real allocator failed with this much, whatever its replay makes of the same requests.
void hold_to_the_record(Trial& trial, const Failure& failure) {
  const bool tells_room = failure.request.device_free_bytes && failure.cause != Cause::limit;
  const std::optional<std::size_t> had =
      tells_room ? failure.room_bytes : failure.request.reserved_bytes;
  if (!had || *had >= SimOptions::max_capacity) {
    return;
  }
  if (trial.min_capacity_bytes && trial.min_capacity_bytes <= had) {
    trial.min_capacity_bytes = (*had / replay::capacity_step + 1) * replay::capacity_step;
  }
  if (trial.outcome == Trial::Outcome::served && failure.trial_capacity <= had) {
    trial.outcome = Trial::Outcome::refused;
  }
}

}  // namespace

Failure explain_recorded(const trace::Trace& trace, const Holders& holders,
                         const trace::Refusal& request,
                         const std::vector<replay::Candidate>& candidates,
                         std::optional<std::size_t> own, std::optional<std::size_t> capacity) {
  const bool expandable = trace.settings && trace.settings->expandable_segments;
  Failure failure = explain(
      trace, holders, request,
      segments_at(trace, replay::recorded_layout(trace), request.position, expandable), capacity);
  if (request.device_free_bytes && !failure.breakdown) {
    estimate_room(failure, trace, expandable);
  }
  if (!failure.room_bytes) {
    failure.room_bytes = telling_bound(failure, trace);
  }
  failure.cause = cause_of(failure);
  if (failure.cause == Cause::limit && capacity && capacity < failure.room_bytes &&
      *capacity >= failure.breakdown->reserved()) {
    failure.room_bytes = capacity;
    failure.limited = true;
    failure.cause = cause_of(failure);
  }
  failure.trial_capacity = capacity ? capacity : failure.room_bytes;
  const trace::Trace cut = ending_with(trace, request);
  for (const replay::Candidate& candidate : candidates) {
    Trial& trial = failure.trials.emplace_back();
    trial.min_capacity_bytes = replay::smallest_device(cut, candidate, 1);
    if (failure.trial_capacity) {
      trial.outcome = outcome_of(cut, candidate, *failure.trial_capacity);
    }
  }
  if (own) {
    hold_to_the_record(failure.trials[*own], failure);
  }
  failure.fatal = !got_over(trace, request);
  return failure;
}

std::optional<Failure> explain_modelled(const trace::Trace& trace, const Holders& holders,
                                        const replay::Candidate& model, std::size_t capacity) {
  const replay::Layout layout = replay::replayed_layout(trace, model, capacity);
  if (!layout.stopped_at) {
    return std::nullopt;
  }
  const trace::Event& event = trace.events[*layout.stopped_at];
  const trace::Refusal request{*layout.stopped_at,
                               trace.sizes[event.block],
                               event.stream,
                               trace.origin_of(event.block),
                               {},
                               {}};
  const bool expandable = model.policy() == replay::expandable_model;
  Failure failure = explain(trace, holders, request,
                            segments_at(trace, layout, request.position, expandable), capacity);
  failure.breakdown = failure.breakdown.value_or(Breakdown{});  // it had no segment yet
  failure.cause = cause_of(failure);
  return failure;
}

}  // namespace tenure::verdict
