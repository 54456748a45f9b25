#include "plan/portfolio.hpp"

#include <future>
#include <queue>

namespace tenure::plan {

Portfolio::Portfolio(const Division& division, std::optional<std::size_t> capacity,
                     unsigned threads)
    : division_(division),
      capacity_(capacity),
      threads_(threads),
      least_bytes_(division.least_height_bytes) {}

void Portfolio::run() {
  std::priority_queue<std::pair<std::size_t, std::size_t>> highest;  // heights and parts
  for (const Part& part : division_.parts) {
    Offsets offsets = Heuristics::first_plan(part);
    const std::size_t height = part.height_bytes(offsets);
    highest.emplace(height, standings_.size());
    standings_.push_back({std::move(offsets), height});
  }
  height_bytes_ = least_bytes_;
  while (!highest.empty()) {
    height_bytes_ = std::max(highest.top().first, least_bytes_);
    const std::size_t index = highest.top().second;
    highest.pop();
    Standing& standing = standings_[index];
    const auto open = [&] {
      return standing.height_bytes > goal_bytes() && least_bytes_ <= goal_bytes();
    };
    if (!open() || !open_lanes(division_.parts[index])) {
      return;
    }
    // To fit, every part must. To be lower, it is the highest that counts.
    const std::size_t next = highest.empty() ? 0 : highest.top().first;
    while (open() && (capacity_ || standing.height_bytes >= next)) {
      if (const std::lock_guard guard(mutex_); stopped_) {
        return;
      }
      run_round(standing);
      least_bytes_ = std::max(least_bytes_, standing.least_bytes);
      height_bytes_ = std::max({standing.height_bytes, next, least_bytes_});
    }
    highest.emplace(standing.height_bytes, index);
  }
}

void Portfolio::stop() {
  const std::lock_guard guard(mutex_);
  stopped_ = true;
  for (Lane& lane : lanes_) {
    lane.effort().cancel();
  }
}

bool Portfolio::open_lanes(const Part& part) {
  // Each lane has its own copy of the books, which bounds how many a large part can have.
  const std::size_t affordable = std::clamp<std::size_t>(500'000 / part.items.size(), 2, 32);
  const std::size_t count =
      part.items.size() < 16 ? 1 : std::min<std::size_t>(threads_, affordable);
  const std::lock_guard guard(mutex_);
  lanes_.clear();
  while (!stopped_ && lanes_.size() < count) {
    lanes_.emplace_back(part, lanes_.size(), count);
  }
  return !stopped_;
}

void Portfolio::run_round(Standing& standing) {
  const auto run_lane = [this, start = standing, goal = goal_bytes()](std::size_t lane) {
    Standing result = lanes_[lane].run_round(start, goal, !capacity_);
    for (std::size_t later = lane + 1; later < lanes_.size() && result.height_bytes <= goal;
         ++later) {
      lanes_[later].effort().cancel();
    }
    return result;
  };
  std::vector<std::future<Standing>> results;
  for (std::size_t lane = 0; lane < lanes_.size(); ++lane) {
    // A lane for which no thread can be started runs here, later.
    const auto launch = std::launch::deferred | (lane > 0 ? std::launch::async : std::launch{});
    results.push_back(std::async(launch, std::cref(run_lane), lane));
  }
  for (std::future<Standing>& future : results) {
    Standing result = future.get();
    if (standing.height_bytes > goal_bytes()) {
      result.least_bytes = std::max(result.least_bytes, standing.least_bytes);
      standing.least_bytes = result.least_bytes;
      if (result.height_bytes <= standing.height_bytes) {
        standing = std::move(result);
      }
    }
  }
}

std::vector<std::size_t> Portfolio::offsets() const {
  std::vector<std::size_t> offsets = division_.offsets;
  for (std::size_t index = 0; index < standings_.size(); ++index) {
    const Part& part = division_.parts[index];
    for (std::size_t i = 0; i < part.items.size(); ++i) {
      offsets[part.items[i].buffer] = (part.base + standings_[index].offsets[i]) * part.grain;
    }
  }
  return offsets;
}

}  // namespace tenure::plan
