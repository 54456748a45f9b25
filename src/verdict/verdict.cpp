#include "verdict/verdict.hpp"

#include <algorithm>

#include "verdict/segments.hpp"

namespace tenure::verdict {
namespace {

// Waste of up to this share of the live bytes is not worth naming as the cause.
constexpr std::size_t slight_percent = 5;

std::vector<const trace::Refusal*> worth_explaining(const std::vector<trace::Refusal>& refusals) {
  if (refusals.empty()) {
    return {};
  }
  const auto largest = std::max_element(
      refusals.begin(), refusals.end(),
      [](const trace::Refusal& a, const trace::Refusal& b) { return a.size < b.size; });
  if (largest->size == refusals.back().size) {
    return {&refusals.back()};
  }
  return {&refusals.back(), &*largest};
}

Cause cause_of_waste(Breakdown parts, bool of_state) {
  const std::size_t slight = parts.live / 100 * slight_percent;
  if (parts.waste() <= slight) {
    return Cause::live_data;
  }
  // What the requests themselves bring about comes before what they found there.
  if (!of_state && parts.waste() - parts.cached > slight) {
    parts.cached = 0;
  }
  return parts.largest_waste();
}

Need need_of(const replay::Result& result, const Trial* trial, bool bounded) {
  Need need{result.min_capacity_bytes, bounded ? std::optional(result.fits()) : std::nullopt};
  if (trial == nullptr) {
    return need;
  }
  need.min_capacity_bytes = need.min_capacity_bytes && trial->min_capacity_bytes
                                ? std::max(need.min_capacity_bytes, trial->min_capacity_bytes)
                                : std::nullopt;
  if (trial->outcome) {
    need.fits = need.fits.value_or(true) && trial->outcome == Trial::Outcome::served;
  }
  return need;
}

void compare(Verdict& verdict, const std::vector<replay::Result>& results, bool bounded) {
  const auto bytes = [&](std::size_t index) {
    return verdict.needs[index].min_capacity_bytes.value_or(unlimited);
  };
  for (std::size_t index = 0; index < results.size(); ++index) {
    const std::vector<Failure>& failures = verdict.recorded_failures;
    const Trial* trial = failures.empty() ? nullptr : &failures.front().trials[index];
    verdict.needs.push_back(need_of(results[index], trial, bounded));
    if (results[index].model && verdict.of_rmm) {
      continue;  // its program cannot choose PyTorch's allocator
    }
    if (results[index].model) {
      (results[index].policy == replay::plain_model ? verdict.plain : verdict.expandable) = index;
    } else if (!verdict.best_other || bytes(index) < bytes(*verdict.best_other)) {
      verdict.best_other = index;
    }
  }
  if (verdict.expandable && verdict.best_other && !verdict.of_state) {
    verdict.expandable_suffices =
        does_as_well(verdict.needs[*verdict.expandable], verdict.needs[*verdict.best_other]);
  }
}

void judge_by_model(Verdict& verdict, const trace::Trace& trace, const Holders& holders,
                    std::optional<std::size_t> capacity) {
  const bool expandable = trace.settings && trace.settings->expandable_segments;
  verdict.model = expandable ? replay::expandable_model : replay::plain_model;
  const replay::Candidate model(verdict.model);

  verdict.of_state = !trace.has_history() && !trace.segments.empty();
  verdict.breakdown = verdict.of_state
                          ? break_down_segments(trace.segments, nullptr)
                          : break_down_peak(trace, replay::replayed_layout(trace, model, {}));
  verdict.cause = cause_of_waste(verdict.breakdown, verdict.of_state);
  if (capacity) {
    verdict.modelled_failure = explain_modelled(trace, holders, model, *capacity);
  }
  if (verdict.modelled_failure) {
    const bool too_large = verdict.breakdown.live > *capacity;
    verdict.cause = too_large ? Cause::live_data : verdict.modelled_failure->cause;
  }
}

}  // namespace

bool does_as_well(const Need& one, const Need& other) {
  if (one.fits == true || other.fits == true) {
    return one.fits == true;
  }
  const std::size_t theirs = other.min_capacity_bytes.value_or(unlimited / 2);
  // Expandable segments grow by a large and a small page, which no choice should hang on.
  const std::size_t pages = std::min(large_page_size + small_segment_size, theirs / 20);
  return one.min_capacity_bytes &&
         *one.min_capacity_bytes <= theirs + std::max(theirs / 100, pages);
}

Verdict judge(const trace::Trace& trace, const std::vector<replay::Candidate>& candidates,
              const std::vector<replay::Result>& results, const replay::ReplayOptions& options) {
  const Holders holders(trace);
  Verdict verdict;
  verdict.of_rmm = trace.format == trace::rmm_format;
  if (verdict.of_rmm) {
    verdict.breakdown.live = trace.peak_live_bytes;
    const bool too_large = trace.peak_live_bytes > options.capacity.value_or(unlimited);
    verdict.cause = too_large ? Cause::live_data : Cause::unknown;
  } else {
    judge_by_model(verdict, trace, holders, options.capacity);
  }
  for (const trace::Refusal* request : worth_explaining(trace.refusals)) {
    verdict.recorded_failures.push_back(
        explain_recorded(trace, holders, *request, candidates, options.capacity));
    verdict.cause = verdict.recorded_failures.front().cause;
  }
  compare(verdict, results, options.capacity.has_value());

  verdict.basis = holders.basis();
  verdict.peak_position = peak_position(trace);
  verdict.holdings = holders.at(verdict.peak_position);
  verdict.growth = find_growth(trace, holders);
  return verdict;
}

}  // namespace tenure::verdict
