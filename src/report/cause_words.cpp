// Why did it fail, or where does the memory go?
#include <algorithm>

#include <fmt/format.h>

#include "report/figures.hpp"
#include "report/verdict_words.hpp"

namespace tenure::report {
namespace {

using verdict::Breakdown;
using verdict::Failure;

// The kinds of waste that there is none of are left out.
void add_breakdown(Passages& passages, const std::string& opening, const Breakdown& breakdown) {
  Passage& passage = passages.emplace_back(Passage{opening});
  for (const Part& part : parts) {
    if (const std::size_t bytes = breakdown.bytes_of(part.cause); bytes != 0) {
      passage.rows.push_back({fmt::format("{} ({})", part.name, part.meaning), format_size(bytes),
                              percent(bytes, breakdown.reserved())});
    }
  }
  if (breakdown.pending != 0) {
    passages.push_back(
        {fmt::format("Of the stranded memory, {} had been freed but waited for work "
                     "on another stream (record_stream). The replays, and the list "
                     "of lines, count that as live.",
                     format_size(breakdown.pending))});
  }
}

// "a request for 1.00 GiB from train.py:7 in step"
std::string request_words(const Failure& failure) {
  return "a request for " + format_size(failure.request.size) +
         (failure.asker ? " from " + label_of(*failure.asker) : "");
}

void describe_failure(Passages& passages, const Failure& failure, std::string text) {
  const trace::Refusal& request = failure.request;
  if (request.device_free_bytes) {
    text += fmt::format(" Outside the allocator, {} was free.",
                        format_size(*request.device_free_bytes));
  }
  passages.push_back({text});
  if (!failure.breakdown || failure.breakdown->reserved() == 0) {
    return;
  }
  const Breakdown& breakdown = *failure.breakdown;
  add_breakdown(passages,
                fmt::format("The allocator held {} then:", format_size(breakdown.reserved())),
                breakdown);
  if (breakdown.largest_hole > 0U && breakdown.fragmentation != 0) {
    passages.push_back({fmt::format("The largest free piece that the request could use was {}.",
                                    format_size(*breakdown.largest_hole))});
  } else if (!breakdown.largest_hole && breakdown.fragmentation != 0) {
    passages.push_back({"Without its segments, all that was free there counts as fragmentation."});
  }
}

Passages describe_recorded_failures(const Comparison& comparison) {
  const trace::Trace& trace = comparison.trace;
  const std::vector<Failure>& failures = comparison.verdict.recorded_failures;
  const auto when = [&](const Failure& failure) {
    return fmt::format("after event {} of {}", grouped(failure.request.position),
                       grouped(trace.events.size()));
  };
  const Failure& last = failures.front();
  Passages passages;
  describe_failure(
      passages, last,
      trace.refusals.size() == 1
          ? fmt::format("The allocator refused {}, {}.", request_words(last), when(last))
          : fmt::format("The allocator refused {} requests. The last was {}, {}.",
                        grouped(trace.refusals.size()), request_words(last), when(last)));
  if (last.estimated) {
    passages.push_back({"Those figures come from a replay: the file does not say what was held."});
  }
  if (failures.size() > 1) {
    passages.push_back({fmt::format("The largest, {}, was refused {}", when(failures.back()),
                                    reason_for(failures.back()))});
  }
  if (last.request.device_free_bytes && !last.limited && last.room_bytes < trace.peak_live_bytes &&
      comparison.verdict.peak_position <= last.request.position) {
    passages.push_back({fmt::format(
        "Earlier there was room for {}. Look for another process or library that took memory.",
        format_size(trace.peak_live_bytes))});
  }
  if (!last.room_bytes && trace.device_capacity) {
    passages.push_back(
        {fmt::format("The device has {}, but the file does not say how much of it the allocator "
                     "could have. Give that with --capacity.",
                     format_size(*trace.device_capacity))});
  } else if (!last.room_bytes) {
    passages.push_back({"The file does not say how much room there was. Give it with --capacity."});
  } else if (last.limited) {
    passages.push_back({"The device had room, so --capacity is taken as the program's limit."});
  } else if (trace.device_capacity > last.room_bytes && last.request.device_free_bytes) {
    passages.push_back({fmt::format("The rest of the device, {}, was in use outside the allocator.",
                                    format_size(*trace.device_capacity - *last.room_bytes))});
  }
  return passages;
}

Passages describe_state(const Comparison& comparison) {
  const Breakdown& breakdown = comparison.verdict.breakdown;
  Passages passages;
  add_breakdown(passages,
                fmt::format("PyTorch held {}, in {}:", format_size(breakdown.reserved()),
                            counted(comparison.trace.segments.size(), "segment")),
                breakdown);
  if (breakdown.largest_hole > 0U &&
      breakdown.largest_hole <= breakdown.fragmentation + breakdown.cached) {
    passages.push_back(
        {fmt::format("The largest free piece on its main stream was {}. A larger "
                     "request there needs new memory from the driver.",
                     format_size(*breakdown.largest_hole))});
  }
  if (breakdown.cached != 0) {
    passages.push_back({"PyTorch gives the cache back before it fails, or on empty_cache()."});
  }
  return passages;
}

Passages describe_peak(const Comparison& comparison) {
  const trace::Trace& trace = comparison.trace;
  const verdict::Verdict& verdict = comparison.verdict;
  const std::string reserved = format_size(verdict.breakdown.reserved());
  Passages passages;
  add_breakdown(
      passages,
      trace.recorded_peak_reserved_bytes
          ? fmt::format("The recorded run reserved {}. A replay on {} divides it like this:",
                        reserved, verdict.model)
          : fmt::format("A replay on {}, the model of PyTorch's allocator, reserves {}:",
                        verdict.model, reserved),
      verdict.breakdown);
  if (verdict.breakdown.cached > verdict.breakdown.reserved() / 100) {
    passages.push_back(
        {"The cache was there when the recording began, and these requests do not "
         "need it. Earlier work may have."});
  }
  if (trace.sizes_are_rounded) {
    passages.push_back({"The file's sizes are rounded already, so live data has rounding in it."});
  }
  return passages;
}

}  // namespace

Answer explain_cause(const Comparison& comparison) {
  const verdict::Verdict& verdict = comparison.verdict;
  if (!verdict.recorded_failures.empty()) {
    return {"Why it failed", describe_recorded_failures(comparison)};
  }
  if (const std::optional<Failure>& failure = verdict.modelled_failure) {
    Answer answer{"Why it fails", {}};
    describe_failure(answer.passages, *failure,
                     fmt::format("The model {} stops at event {}, {}.", verdict.model,
                                 grouped(failure->request.position + 1), request_words(*failure)));
    return answer;
  }
  if (verdict.breakdown.reserved() == 0 || (verdict.model.empty() && !verdict.of_state)) {
    return {};
  }
  return {"Where the memory goes",
          verdict.of_state ? describe_state(comparison) : describe_peak(comparison)};
}

}  // namespace tenure::report
