// What would make it fit?
#include <algorithm>

#include <fmt/format.h>

#include "base/arithmetic.hpp"
#include "base/text.hpp"
#include "report/figures.hpp"
#include "report/verdict_words.hpp"

namespace tenure::report {
namespace {

using verdict::Need;
using verdict::Trial;

const char* outcome_words(Trial::Outcome outcome) {
  if (outcome == Trial::Outcome::served) {
    return "serves the request";
  }
  return outcome == Trial::Outcome::refused ? "refuses it" : "fails earlier";
}

// The size of the device that the allocators were tried on.
std::optional<std::size_t> tried_capacity(const Comparison& comparison) {
  const std::vector<verdict::Failure>& failures = comparison.verdict.recorded_failures;
  return failures.empty() ? comparison.options.capacity : failures.front().trial_capacity;
}

Passage list_needs(const Comparison& comparison) {
  const verdict::Verdict& verdict = comparison.verdict;
  const bool failed = !verdict.recorded_failures.empty();
  Passage passage{fmt::format("The smallest device {}under each allocator",
                              failed             ? "that serves the refused request too, "
                              : verdict.of_state ? "for these live blocks alone, "
                                                 : "")};
  const std::optional<std::size_t> capacity = tried_capacity(comparison);
  passage.text += capacity ? ", and what it does with " + format_size(*capacity) + ":" : ":";
  for (std::size_t index = 0; index < verdict.needs.size(); ++index) {
    if (verdict.of_rmm && verdict.best_other && comparison.results[index].model) {
      continue;
    }
    const Need& need = verdict.needs[index];
    Row& row = passage.rows.emplace_back();
    row.push_back(printable(comparison.results[index].allocator));
    row.push_back(need.min_capacity_bytes ? format_size(*need.min_capacity_bytes) : "none");
    if (capacity && failed) {
      row.emplace_back(outcome_words(*verdict.recorded_failures.front().trials[index].outcome));
    } else if (capacity) {
      row.emplace_back(*need.fits ? "fits" : "does not fit");
    }
  }
  return passage;
}

// The least that any allocator needs.
std::size_t live_need(const Comparison& comparison) {
  const std::vector<verdict::Failure>& failures = comparison.verdict.recorded_failures;
  const std::size_t peak = comparison.trace.peak_live_bytes;
  return failures.empty() ? peak
                          : std::max(peak, saturating_add(failures.front().live_bytes,
                                                          failures.front().request.size));
}

constexpr const char* expandable_setting = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True";

// The users of RMM train no network.
const char* less_live_data(const Comparison& comparison) {
  return comparison.verdict.of_rmm
             ? "smaller chunks, or spilling to the host"
             : "a smaller batch, activation checkpointing, lower precision, or offloading";
}

// How much more the allocator `index` needs than the best of those that are no model.
std::size_t excess_of(const verdict::Verdict& verdict, std::size_t index) {
  return saturating_subtract(verdict.needs[index].min_capacity_bytes.value_or(0),
                             verdict.needs[*verdict.best_other].min_capacity_bytes.value_or(0));
}

std::string as_well(const Comparison& comparison, std::size_t model) {
  const verdict::Verdict& verdict = comparison.verdict;
  const std::string text =
      "as well as " + printable(comparison.results[*verdict.best_other].allocator);
  if (verdict.needs[model].fits == true) {
    return text + " on this device";
  }
  const std::size_t excess = excess_of(verdict, model);
  return excess == 0 ? text : text + ", to within " + format_size(excess);
}

// A model may reach its smallest device only by emptying its cache.
std::string at_what_price(const Comparison& comparison, std::size_t model) {
  const replay::Result& result = comparison.results[model];
  const std::size_t smallest = result.min_capacity_bytes.value_or(unlimited / 2);
  if (tried_capacity(comparison) || result.peak_reserved_bytes <= smallest + smallest / 20) {
    return "";
  }
  return fmt::format(
      " That relies on giving the cache back whenever the device is full, which "
      "takes time. With room to spare, {} reserves {} more.",
      printable(result.allocator), format_size(result.peak_reserved_bytes - smallest));
}

std::string advise_plain(const Comparison& comparison) {
  const verdict::Verdict& verdict = comparison.verdict;
  return fmt::format(
      "PyTorch's default allocator does {}{}.{}", as_well(comparison, *verdict.plain),
      verdict.expandable_suffices == true ? ", and so would its expandable segments" : "",
      at_what_price(comparison, *verdict.plain));
}

std::string advise_expandable(const Comparison& comparison) {
  const std::size_t model = *comparison.verdict.expandable;
  const std::string text =
      comparison.verdict.model == replay::expandable_model
          ? fmt::format("The program has expandable segments on already, and they do {}.",
                        as_well(comparison, model))
          : fmt::format("PyTorch's own expandable segments would do {}: set {}.",
                        as_well(comparison, model), expandable_setting);
  return text + at_what_price(comparison, model);
}

std::string advise_other(const Comparison& comparison) {
  const verdict::Verdict& verdict = comparison.verdict;
  std::vector<std::string> savings;
  for (const std::optional<std::size_t>& model : {verdict.plain, verdict.expandable}) {
    if (model && excess_of(verdict, *model) != 0) {
      savings.push_back(fmt::format("{} less than {}", format_size(excess_of(verdict, *model)),
                                    printable(comparison.results[*model].allocator)));
    }
  }
  const replay::Result& result = comparison.results[*verdict.best_other];
  std::string text =
      fmt::format("{} needs {}.", printable(result.allocator),
                  savings.empty() ? "least" : fmt::to_string(fmt::join(savings, ", and ")));
  if (verdict.plain && verdict.expandable && verdict.model == replay::plain_model &&
      !tried_capacity(comparison) &&
      2 * excess_of(verdict, *verdict.expandable) < excess_of(verdict, *verdict.plain)) {
    text += fmt::format(" Most of that gain comes with {} alone.", expandable_setting);
  }
  return result.policy == "pool" ? text + " To use the pool: tenure run -- python PROGRAM" : text;
}

std::string advise_rmm(const Comparison& comparison) {
  const std::optional<std::size_t> best = comparison.verdict.best_other;
  const bool pool_will_do = best && comparison.results[*best].policy == "pool" &&
                            comparison.verdict.needs[*best].fits.value_or(true);
  return pool_will_do ? "To make the pool RMM's resource: tenure run -- python PROGRAM" : "";
}

// Which allocator to choose, if both PyTorch's and another were compared.
std::string advise(const Comparison& comparison) {
  const verdict::Verdict& verdict = comparison.verdict;
  if (!verdict.best_other || !(verdict.plain || verdict.expandable) ||
      !verdict.needs[*verdict.best_other].min_capacity_bytes) {
    return "";
  }
  const Need& ours = verdict.needs[*verdict.best_other];
  const bool had_plain = verdict.plain && verdict.model == replay::plain_model;
  // An explained failure shows that the real one did not do as well, whatever its model does.
  if (had_plain &&
      (verdict.recorded_failures.empty() || verdict.cause == verdict::Cause::unknown) &&
      does_as_well(verdict.needs[*verdict.plain], ours)) {
    return advise_plain(comparison);
  }
  if (verdict.expandable_suffices == true) {
    return advise_expandable(comparison);
  }
  return ours.fits != true && had_plain && does_as_well(verdict.needs[*verdict.plain], ours)
             ? ""
             : advise_other(comparison);
}

}  // namespace

Answer explain_fit(const Comparison& comparison) {
  const verdict::Verdict& verdict = comparison.verdict;
  if (comparison.trace.sizes.empty() && verdict.recorded_failures.empty()) {
    return {};
  }
  Answer answer{"What would make it fit", {list_needs(comparison)}};
  const auto say = [&](const std::string& text) {
    if (!text.empty()) {
      answer.passages.push_back({text});
    }
  };
  const std::optional<std::size_t> capacity = tried_capacity(comparison);
  const std::size_t live = live_need(comparison);
  if (capacity && live > *capacity) {
    say(fmt::format("No allocator can help. It takes a larger device, or {} less live data: {}.",
                    format_size(live - *capacity), less_live_data(comparison)));
  } else if (verdict.cause == verdict::Cause::limit && !comparison.options.capacity) {
    say("Raise the limit, or give it with --capacity to see what would fit within it.");
  } else if (!verdict.of_state) {
    say(verdict.of_rmm ? advise_rmm(comparison) : advise(comparison));
    if (!capacity) {
      say(fmt::format("No allocator can go below {}. That takes less live data: {}.",
                      format_size(live), less_live_data(comparison)));
    }
  }
  if (!verdict.recorded_failures.empty()) {
    const std::optional<std::size_t> own =
        verdict.model == replay::plain_model ? verdict.plain : verdict.expandable;
    if (own && verdict.needs[*own].fits == true && comparison.trace.settings &&
        !comparison.options.capacity && verdict.cause != verdict::Cause::limit) {
      say(
          fmt::format("The model {} serves what PyTorch refused: it starts with an empty cache, "
                      "and has no private pools and no limit.",
                      verdict.model));
    }
    const std::vector<trace::Event>& events = comparison.trace.events;
    const bool went_on = std::any_of(
        events.begin() + verdict.recorded_failures.front().request.position, events.end(),
        [](const trace::Event& event) { return event.action == trace::Event::Action::allocate; });
    say(went_on ? "The program went on after that request, so it may have caught the error."
                : "The program got no further than that request, and may need more later on.");
  }
  if (!capacity) {
    say("A real device also needs room for the CUDA context and for other processes.");
  }
  return answer;
}

}  // namespace tenure::report
