#include "adapters/torch_cuda/statistics.hpp"

#include "base/arithmetic.hpp"

namespace tenure::adapters {

void SizeClassCounter::set(std::array<std::size_t, 2> small_and_large) noexcept {
  for (const bool is_large : {false, true}) {
    const std::size_t size_class = is_large ? 1 : 0;
    subtract(saturating_subtract(classes_[size_class].current, small_and_large[size_class]),
             is_large);
  }
  add(small_and_large[0] - classes_[0].current, false);
  add(small_and_large[1] - classes_[1].current, true);
}

void SizeClassCounter::reset_peaks() noexcept {
  peak_ = current();
  for (Class& each : classes_) {
    each.peak = each.current;
  }
}

void SizeClassCounter::reset_totals() noexcept {
  for (Class& each : classes_) {
    each.added = 0;
    each.at_reset = each.current;
  }
}

TorchStats::StatArray SizeClassCounter::read() const noexcept {
  const auto stat = [](const Class& each) {
    return TorchStats::Stat{static_cast<std::int64_t>(each.current),
                            static_cast<std::int64_t>(each.peak),
                            static_cast<std::int64_t>(each.added),
                            static_cast<std::int64_t>(each.at_reset + each.added - each.current)};
  };
  const auto& [small, large] = classes_;
  const Class all{current(), peak_, small.added + large.added, small.at_reset + large.at_reset};
  return {stat(all), stat(small), stat(large)};
}

void TorchStatistics::sample(const Stats& pool, std::span<const SegmentSummary> segments) {
  using BySize = std::array<std::size_t, 2>;
  BySize foreign{};
  BySize own{};
  BySize leases{};
  BySize holes{};
  BySize hole_bytes{};
  std::map<PoolId, BySize> by_pool;
  for (const SegmentSummary& segment : segments) {
    const std::size_t size_class = segment.is_large ? 1 : 0;
    (segment.is_foreign ? foreign : own)[size_class] += segment.held_bytes;
    leases[size_class] += segment.is_foreign ? 1 : 0;
    holes[size_class] += segment.holes;
    hole_bytes[size_class] += segment.hole_bytes;
    by_pool[segment.pool][size_class] += segment.held_bytes;
    reserved_by_pool_.try_emplace(segment.pool);
  }
  for (auto& [id, counter] : reserved_by_pool_) {
    if (counter.current() != 0 || by_pool.contains(id)) {  // most are long gone
      counter.set(by_pool[id]);
    }
  }
  leases_.set(leases);
  holes_.set(holes);
  hole_bytes_.set(hole_bytes);

  const auto set_reserved = [&](BySize outside, std::size_t in_pool) {
    const std::size_t small = std::min(own[0], in_pool);
    reserved_.set({outside[0] + small, outside[1] + in_pool - small});
  };
  const std::size_t before = reserved_.current();
  if (pool.peak_reserved_bytes > pool_.peak_reserved_bytes) {
    set_reserved(foreign_, pool.peak_reserved_bytes);
  }
  set_reserved(foreign, pool.reserved_bytes);
  events.device_frees += reserved_.current() < before ? 1 : 0;
  events.device_allocations += static_cast<std::int64_t>(pool.driver_calls - pool_.driver_calls) +
                               (foreign[0] + foreign[1] > foreign_bytes() ? 1 : 0);
  foreign_ = foreign;
  pool_ = pool;
}

TorchStats TorchStatistics::read() const {
  TorchStats stats;
  stats.allocation = blocks_.read();
  stats.allocated_bytes = allocated_.read();
  stats.requested_bytes = requested_.read();
  stats.reserved_bytes = reserved_.read();
  stats.segment = leases_.read();
  stats.inactive_split = holes_.read();
  stats.inactive_split_bytes = hole_bytes_.read();
  for (const auto& [id, counter] : reserved_by_pool_) {
    stats.reserved_bytes_by_private_pools[id] = counter.read();
  }
  stats.num_alloc_retries = events.retries;
  stats.num_ooms = events.out_of_memory;
  stats.num_sync_all_streams = events.device_waits;
  stats.num_device_alloc = events.device_allocations;
  stats.num_device_free = events.device_frees;
  return stats;
}

template <typename Action>
void TorchStatistics::for_each_counter(Action action) {
  for (SizeClassCounter* const counter :
       {&blocks_, &requested_, &allocated_, &reserved_, &leases_, &holes_, &hole_bytes_}) {
    action(*counter);
  }
  for (auto& [id, counter] : reserved_by_pool_) {
    action(counter);
  }
}

void TorchStatistics::reset_peaks() noexcept {
  for_each_counter([](SizeClassCounter& counter) { counter.reset_peaks(); });
}

void TorchStatistics::reset_totals() noexcept {
  for_each_counter([](SizeClassCounter& counter) { counter.reset_totals(); });
  events = {};
}

}  // namespace tenure::adapters
