#include "tenure/plan.hpp"

#include <sched.h>

#include <future>
#include <ostream>
#include <thread>

#include "base/undo.hpp"
#include "plan/admission.hpp"
#include "plan/portfolio.hpp"
#include "plan/verify.hpp"
#include "tenure/interrupt.hpp"

namespace tenure {
namespace {

unsigned usable_cores() noexcept {
  cpu_set_t cores;
  return ::sched_getaffinity(0, sizeof cores, &cores) == 0
             ? static_cast<unsigned>(CPU_COUNT(&cores))
             : std::max(std::thread::hardware_concurrency(), 1U);
}

void admit_problem(std::span<const Lifetime> buffers, const PlanOptions& options) {
  if (!(options.time.count() >= 0)) {
    throw Error(ErrorCode::invalid_argument, "the time for a plan must be 0 seconds or more");
  }
  if (buffers.size() > std::numeric_limits<std::int32_t>::max()) {
    throw Error(ErrorCode::invalid_argument, "a plan can have at most 2^31 - 1 buffers");
  }
  plan::Admission admission;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    if (const std::string flaw = admission.flaw_of(buffers[i]); !flaw.empty()) {
      throw Error(ErrorCode::invalid_argument, "buffer " + std::to_string(i) + ": " + flaw);
    }
  }
}

// The search has a thread of its own, so that this one can keep the time and report.
void supervise(plan::Portfolio& portfolio, const PlanOptions& options, std::size_t lower_bound,
               std::chrono::steady_clock::time_point start) {
  using Seconds = std::chrono::duration<double>;
  constexpr Seconds interval(0.05);
  const auto left = [&] { return options.time - (std::chrono::steady_clock::now() - start); };
  if (left() <= Seconds(0)) {
    portfolio.stop();
  }
  std::future<void> search = std::async(std::launch::async, [&] { portfolio.run(); });
  {
    const Undo stop([&] { portfolio.stop(); });  // also if the callback throws
    while (search.wait_for(std::min<Seconds>(interval, left())) != std::future_status::ready &&
           left() > Seconds(0) &&
           (!options.progress || options.progress({portfolio.height_bytes(), lower_bound}))) {
      check_interrupt();
    }
  }
  search.get();
}

std::string explain_impossible(const plan::Division& division, std::size_t capacity) {
  if (division.peak_live_bytes > capacity) {
    return std::to_string(division.peak_live_bytes) + " bytes are live at once";
  }
  if (division.lower_bound_bytes > capacity) {
    return "a buffer cannot end below byte " + std::to_string(division.lower_bound_bytes);
  }
  return "every placement has been ruled out";
}

}  // namespace

Plan make_plan(std::span<const Lifetime> buffers, const PlanOptions& options) {
  const auto start = std::chrono::steady_clock::now();
  admit_problem(buffers, options);
  const plan::Division division = plan::divide(buffers, options.capacity);
  Plan result;
  result.peak_live_bytes = division.peak_live_bytes;
  result.lower_bound_bytes = division.lower_bound_bytes;
  if (const std::optional<std::string> overlap = plan::find_overlap(buffers)) {
    result.reason = "the fixed offsets collide: " + *overlap;
    return result;
  }

  plan::Portfolio portfolio(division, options.capacity,
                            options.threads != 0 ? options.threads : usable_cores());
  supervise(portfolio, options, result.lower_bound_bytes, start);
  result.buffers.assign(buffers.begin(), buffers.end());
  const std::vector<std::size_t> offsets = portfolio.offsets();
  for (std::size_t i = 0; i < offsets.size(); ++i) {
    result.buffers[i].offset = offsets[i];
  }
  result.height_bytes = plan::verify_against(buffers, result.buffers);

  // A bound on padded sizes holds for the real ones less a grain's padding.
  const std::size_t least =
      std::max(result.lower_bound_bytes, portfolio.least_bytes() - division.hidden_padding);
  if (result.height_bytes <= options.capacity.value_or(unlimited)) {
    result.status = result.height_bytes <= least ? PlanStatus::optimal : PlanStatus::found;
  } else if (portfolio.least_bytes() <= *options.capacity) {
    result.status = PlanStatus::not_found;
  } else {
    result.reason = explain_impossible(division, *options.capacity);
  }
  return result;
}

std::string_view to_string(PlanStatus status) noexcept {
  switch (status) {
    case PlanStatus::optimal:
      return "optimal";
    case PlanStatus::found:
      return "found";
    case PlanStatus::not_found:
      return "not_found";
    case PlanStatus::impossible:
      break;
  }
  return "impossible";
}

std::ostream& operator<<(std::ostream& out, PlanStatus status) {
  return out << to_string(status);
}

std::ostream& operator<<(std::ostream& out, const Lifetime& buffer) {
  out << buffer.size << " bytes from time " << buffer.lower << " to " << buffer.upper;
  if (buffer.alignment != 1) {
    out << ", aligned to " << buffer.alignment;
  }
  return buffer.offset ? out << ", at offset " << *buffer.offset : out;
}

std::ostream& operator<<(std::ostream& out, const Plan& plan) {
  return out << "plan of " << plan.buffers.size() << " buffers: " << plan.status << ", "
             << format_size(plan.height_bytes) << " high, lower bound "
             << format_size(plan.lower_bound_bytes);
}

}  // namespace tenure
