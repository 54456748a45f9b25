// Explains a request that found no room, and tries it on other allocators.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "replay/candidate.hpp"
#include "replay/layout.hpp"
#include "trace/trace.hpp"
#include "verdict/breakdown.hpp"
#include "verdict/holders.hpp"

namespace tenure::verdict {

// Of the events before the request, and then the request.
struct Trial {
  enum class Outcome { served, refused, stopped_earlier };

  std::optional<Outcome> outcome;  // none if the room is not known
  std::optional<std::size_t> min_capacity_bytes;
};

struct Failure {
  trace::Refusal request;
  std::optional<Holder> asker;  // if the request has a stack
  Cause cause = Cause::unknown;
  std::size_t live_bytes = 0;             // without those that wait for another stream
  std::optional<std::size_t> room_bytes;  // all that the allocator could have had
  std::optional<Breakdown> breakdown;     // of what it held
  bool estimated = false;  // those two are a model's, since the file has no reserved bytes
  bool limited = false;    // the device had room, so the room is the capacity that was given
  bool fatal = false;      // the program did not get over it
  std::vector<Holding> holdings;

  std::optional<std::size_t> trial_capacity;
  std::vector<Trial> trials;  // by candidate; none for the failure of a model
};

// `capacity` stands in for the room where the file does not tell it, and replaces it in the trials.
// `own` is the candidate that stands for the allocator that refused.
Failure explain_recorded(const trace::Trace& trace, const Holders& holders,
                         const trace::Refusal& request,
                         const std::vector<replay::Candidate>& candidates,
                         std::optional<std::size_t> own, std::optional<std::size_t> capacity);

// Nothing if the model serves the whole trace.
std::optional<Failure> explain_modelled(const trace::Trace& trace, const Holders& holders,
                                        const replay::Candidate& model, std::size_t capacity);

}  // namespace tenure::verdict
