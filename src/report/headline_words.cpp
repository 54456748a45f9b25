// The first sentences of the verdict. They say that a job fits only if the file has all of it.
#include <fmt/format.h>

#include "base/arithmetic.hpp"
#include "base/text.hpp"
#include "report/figures.hpp"
#include "report/verdict_words.hpp"

namespace tenure::report {
namespace {

using verdict::Breakdown;
using verdict::Cause;
using verdict::Failure;

std::string waste_phrase(Cause cause) {
  switch (cause) {
    case Cause::fragmentation:
      return "fragmentation";
    case Cause::rounding:
      return "rounding";
    case Cause::stranded:
      return "memory stranded on a stream";
    case Cause::private_pools:
      return "free memory in private pools";
    default:
      return "cache that is not in use";
  }
}

std::string waste_headline(const Comparison& comparison) {
  const verdict::Verdict& verdict = comparison.verdict;
  const Breakdown& breakdown = verdict.breakdown;
  const std::string reserved = format_size(breakdown.reserved());
  const char* when = "that PyTorch's allocator would reserve";
  if (verdict.of_state) {
    when = "reserved in this snapshot";
  } else if (comparison.trace.recorded_peak_reserved_bytes) {
    when = "reserved at the peak";
  }
  const std::string live = format_size(breakdown.live);
  if (verdict.cause == Cause::live_data) {
    return fmt::format("Live data takes nearly all of the memory: {} of the {} {}.", live, reserved,
                       when);
  }
  const bool most = 2 * breakdown.bytes_of(verdict.cause) > breakdown.waste();
  return fmt::format("Of the {} {}, {} is live data. {} of the other {} ({}) is {}.", reserved,
                     when, live, most ? "Most" : "The largest part", format_size(breakdown.waste()),
                     percent(breakdown.waste(), breakdown.reserved()), waste_phrase(verdict.cause));
}

// No model stands for the program's allocator.
std::string unmodelled_headline(const Comparison& comparison) {
  const verdict::Verdict& verdict = comparison.verdict;
  std::string text = (verdict.missed_bytes != 0 ? "Recorded data reaches " : "Live data reaches ") +
                     format_size(verdict.breakdown.live);
  if (!verdict.subject()) {
    return text + ".";
  }
  const replay::Result& result = comparison.results[*verdict.subject()];
  text += ", and " + printable(result.allocator);
  if (const std::optional<std::size_t>& capacity = comparison.options.capacity) {
    const char* fits = verdict.missed_bytes != 0 ? " holds that part in " : " fits it in ";
    return text + (result.fits() ? fits : " does not fit it in ") + format_size(*capacity) + ".";
  }
  if (!result.fits()) {
    return text + " cannot hold it.";
  }
  return fmt::format("{} {} {} for it.", text, verdict.own ? "reserves" : "would reserve",
                     format_size(result.peak_reserved_bytes));
}

// Empty if the file has the whole job.
std::string what_is_missing(const trace::Trace& trace) {
  if (!trace.finished) {
    return " The recording is unfinished, so the job may need more.";
  }
  return trace.lacks_earlier_blocks
             ? " The job may need more: what it held before the file begins is missing."
             : "";
}

// Empty unless the recording lacks much of the process's memory.
std::string what_was_missed(const Comparison& comparison) {
  const std::size_t missed = comparison.verdict.missed_bytes;
  if (missed == 0) {
    return "";
  }
  const std::size_t needed = saturating_add(comparison.trace.peak_live_bytes, missed);
  return fmt::format(
      " The recording misses {}, so the job {}.", format_size(missed),
      needed > comparison.options.capacity.value_or(unlimited)
          ? fmt::format("takes about {}, more than the {} given", format_size(needed),
                        format_size(*comparison.options.capacity))
          : "takes about " + format_size(needed) + " or more");
}

std::string fit_headline(const Comparison& comparison, std::size_t capacity) {
  const verdict::Verdict& verdict = comparison.verdict;
  if (verdict.of_state) {
    return fmt::format("Its live blocks fit in {}. {}", format_size(capacity),
                       waste_headline(comparison));
  }
  return fmt::format("{} fits in {} with PyTorch's allocator. {}",
                     what_is_missing(comparison.trace).empty() && verdict.missed_bytes == 0
                         ? "It"
                         : "What the file has",
                     format_size(capacity),
                     verdict.breakdown.reserved() <= capacity
                         ? waste_headline(comparison)
                         : "For that it has to give its cache back when the device is full.");
}

}  // namespace

std::string reason_for(const Failure& failure) {
  const std::string asked = format_size(failure.request.size);
  const std::string live = format_size(failure.live_bytes);
  const std::string needed = format_size(saturating_add(failure.live_bytes, failure.request.size));
  const std::string room = format_size(failure.room_bytes.value_or(0));
  switch (failure.cause) {
    case Cause::live_data:
      return fmt::format(
          "because live data alone is too large: {} was live and {} more was asked "
          "for, with room for {}.",
          live, asked, room);
    case Cause::limit:
      return fmt::format(
          "although there was room for the {} that was asked for, beside {} live. "
          "Look for a limit, such as PyTorch's set_per_process_memory_fraction.",
          asked, live);
    case Cause::unknown:
      return fmt::format("when {} was live and {} more was asked for, which makes {}{}.", live,
                         asked, needed, failure.room_bytes ? " and would fit in " + room : "");
    default:
      return fmt::format(
          "because of {}: live data and the request for {} make only {}, with room "
          "for {}.",
          waste_phrase(failure.cause), asked, needed, room);
  }
}

std::string headline_of(const Comparison& comparison) {
  const verdict::Verdict& verdict = comparison.verdict;
  const std::optional<std::size_t>& capacity = comparison.options.capacity;
  std::string text;
  if (!verdict.recorded_failures.empty()) {
    text = "The program ran out of memory " + reason_for(verdict.recorded_failures.front());
  } else if (comparison.trace.sizes.empty() && !verdict.of_state) {
    text = "The file has no allocations.";
  } else if ((verdict.modelled_failure || verdict.model.empty()) &&
             verdict.breakdown.live > capacity.value_or(unlimited)) {
    text = fmt::format("Live data alone is too large: it reaches {}, and the device has {}.",
                       format_size(verdict.breakdown.live), format_size(*capacity));
  } else if (verdict.modelled_failure) {
    text = "PyTorch's allocator runs out of memory " + reason_for(*verdict.modelled_failure);
  } else if (verdict.model.empty()) {
    text = verdict.of_state ? waste_headline(comparison) : unmodelled_headline(comparison);
    text += what_is_missing(comparison.trace);
  } else {
    text = capacity ? fit_headline(comparison, *capacity) : waste_headline(comparison);
    text += what_is_missing(comparison.trace);
  }
  text += what_was_missed(comparison);
  const bool grows = verdict.growth && !verdict.growth->may_be_layers;
  return grows ? text + " Memory grows from step to step." : text;
}

}  // namespace tenure::report
