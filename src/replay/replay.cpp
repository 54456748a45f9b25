#include "replay/replay.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "tenure/sim.hpp"

namespace tenure::replay {
namespace {

constexpr std::size_t warm_up_passes = 2;

// The peak reserved on a simulated device, or nothing if the trace does not fit on it.
std::optional<std::size_t> simulated_peak(const trace::Trace& trace, const Candidate& candidate,
                                          std::size_t capacity, std::size_t passes) {
  const Instance instance = candidate.simulate(capacity);
  if (!instance.allocator) {
    return std::nullopt;
  }
  Player player(trace, *instance.allocator);
  for (std::size_t pass = 0; pass < passes; ++pass) {
    if (player.play(false)) {
      return std::nullopt;
    }
  }
  return instance.allocator->stats().peak_reserved_bytes;
}

class CapacitySearch {
 public:
  CapacitySearch(const trace::Trace& trace, const Candidate& candidate, std::size_t passes)
      : trace_(trace), candidate_(candidate), passes_(passes) {}

  // More room does not always help an allocator, so there can be several sizes at which it starts
  // to fit. This finds one of them, with both sides of it tried. `hint` probably fits.
  std::optional<std::size_t> run(std::size_t hint) const {
    if (trace_.peak_live_bytes == 0) {
      return 0;
    }
    constexpr std::size_t most = SimOptions::max_capacity / capacity_step;
    std::size_t fails = divide_up(trace_.peak_live_bytes, capacity_step) - 1;
    std::size_t works = std::max(divide_up(hint, capacity_step), fails + 1);
    for (std::size_t stride = 1; !fits(works); stride *= 4) {
      if (works >= most) {
        return std::nullopt;
      }
      fails = works;
      works = std::min(works + stride, most);
    }
    while (works - fails > 1) {
      const std::size_t middle = fails + (works - fails) / 2;
      (fits(middle) ? works : fails) = middle;
    }
    return works * capacity_step;
  }

 private:
  bool fits(std::size_t steps) const {
    return simulated_peak(trace_, candidate_, steps * capacity_step, passes_).has_value();
  }

  const trace::Trace& trace_;
  const Candidate& candidate_;
  std::size_t passes_;
};

// A pass of its own, because tags would take most of the time. Each block is allocated and freed.
double time_operations(const trace::Trace& trace, Player& player) {
  const auto start = std::chrono::steady_clock::now();
  player.play(false);
  const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
  return trace.sizes.empty() ? 0 : time.count() / (2 * static_cast<double>(trace.sizes.size()));
}

Result measure(const trace::Trace& trace, const Candidate& candidate,
               const ReplayOptions& options) {
  const Instance instance = candidate.open(options.capacity);
  const Meter& meter = *instance.meter;
  Result result;
  result.allocator = candidate.text();
  result.policy = candidate.policy();
  result.model = candidate.is_model();
  result.simulated = candidate.place().kind == Kind::sim;
  // A tag would be a part of an object, and objects are written whole.
  result.contents_checked = candidate.place().has_bytes() && !candidate.place().remote();
  result.driver_calls.resize(options.passes);
  if (!instance.allocator) {
    result.refusal = {0, instance.refusal};
    return result;
  }

  Player player(trace, *instance.allocator);
  Warmth warmth;
  for (std::size_t pass = 0; pass < std::max(options.passes, warm_up_passes + 1); ++pass) {
    const bool asked_for = pass < options.passes;
    const std::uint64_t calls_before = meter.driver_calls();
    const std::optional<Refusal> refusal = player.play(result.contents_checked && asked_for);
    warmth.warm_calls = meter.driver_calls() - calls_before;
    if (asked_for) {
      result.refusal = refusal;
      result.driver_calls[pass] = warmth.warm_calls;
      result.peak_reserved_bytes = instance.allocator->stats().peak_reserved_bytes;
    }
    if (refusal) {
      return result;
    }
    if (pass < warm_up_passes) {
      warmth.warm_up_calls = meter.driver_calls();
      warmth.warm_up_time = meter.driver_time();
    }
  }
  warmth.nanoseconds_per_operation = time_operations(trace, player);
  result.warmth = warmth;
  return result;
}

}  // namespace

Result replay(const trace::Trace& trace, const Candidate& candidate, const ReplayOptions& options) {
  Result result = measure(trace, candidate, options);

  // The hint never comes from a run under `--capacity`, so the answer does not depend on that.
  result.min_capacity_bytes =
      options.capacity || !result.fits()
          ? smallest_device(trace, candidate, options.passes)
          : CapacitySearch(trace, candidate, options.passes).run(result.peak_reserved_bytes);

  // The recorded allocator gave memory back to stay within its limit.
  const std::optional<std::size_t> limit = candidate.recorded_limit();
  if (limit && !options.capacity && result.peak_reserved_bytes > *limit) {
    if (Result bounded = measure(trace, candidate, {limit, options.passes}); bounded.fits()) {
      bounded.min_capacity_bytes = result.min_capacity_bytes;
      return bounded;
    }
  }
  return result;
}

std::optional<std::size_t> smallest_device(const trace::Trace& trace, const Candidate& candidate,
                                           std::size_t passes) {
  const std::optional<std::size_t> hint =
      simulated_peak(trace, candidate, SimOptions::max_capacity, passes);
  return hint ? CapacitySearch(trace, candidate, passes).run(*hint) : std::nullopt;
}

}  // namespace tenure::replay
