#include "support/strict_source.hpp"

#include <algorithm>

#include <gtest/gtest.h>

#include "tenure/error.hpp"

namespace tenure::test {

StrictDriver::~StrictDriver() {
  EXPECT_EQ(reserved_.size(), 0U) << "leaked reservations";
  EXPECT_EQ(mappings_of_.size(), 0U) << "leaked pages";
}

void StrictDriver::fail_after(std::size_t calls_that_succeed, Fault fault) {
  calls_until_fault_ = calls_that_succeed + 1;
  fault_ = fault;
}

bool StrictDriver::proceed() {
  if (calls_until_fault_ == 0 || --calls_until_fault_ != 0) {
    return true;
  }
  if (fault_ == Fault::exception) {
    throw Error(ErrorCode::driver, "injected fault");
  }
  return false;
}

std::vector<Range> StrictDriver::translate(Address address, std::size_t size) const {
  std::vector<Range> ranges;
  for (const Address end = address + size; address < end; address += ranges.back().size) {
    const std::size_t offset = address % page;
    const Mapped& mapped = mapped_.at(address - offset);
    EXPECT_TRUE(mapped.granted);
    ranges.push_back({mapped.handle * page + offset, std::min(page - offset, end - address)});
  }
  return ranges;
}

std::optional<Address> StrictDriver::try_reserve(std::size_t size) {
  EXPECT_TRUE(size != 0 && size % page == 0);
  if (!proceed() || size > largest_reservation_) {
    return std::nullopt;
  }
  reserved_[next_address_] = size;
  return std::exchange(next_address_, next_address_ + size + page);
}

void StrictDriver::unreserve(Address address, std::size_t size) noexcept {
  EXPECT_EQ(reserved_[address], size);
  EXPECT_TRUE(mapped_.lower_bound(address) == mapped_.lower_bound(address + size));
  reserved_.erase(address);
}

std::optional<PageDriver::Handle> StrictDriver::try_create() {
  if (!proceed()) {
    return std::nullopt;
  }
  mappings_of_[next_handle_] = 0;
  return next_handle_++;
}

// On CUDA a page that is still mapped stays allocated, so releasing it would give nothing back.
void StrictDriver::release(Handle handle) noexcept {
  EXPECT_TRUE(mappings_of_.contains(handle));
  EXPECT_EQ(mappings_of_[handle], 0);
  mappings_of_.erase(handle);
}

bool StrictDriver::try_map(Address address, Handle handle) {
  const auto [start, size] = *std::prev(reserved_.upper_bound(address));
  EXPECT_TRUE(address % page == 0 && address + page <= start + size);
  if (!proceed()) {
    return false;
  }
  EXPECT_TRUE(mapped_.emplace(address, Mapped{handle}).second) << "mapped over a mapping";
  ++mappings_of_.at(handle);
  return true;
}

void StrictDriver::unmap(Address address) noexcept {
  EXPECT_TRUE(mapped_.contains(address));
  --mappings_of_[mapped_[address].handle];
  mapped_.erase(address);
}

bool StrictDriver::try_grant(Address address, std::size_t size) {
  if (!proceed()) {
    return false;
  }
  for (Address at = address; at < address + size; at += page) {
    mapped_.at(at).granted = true;
  }
  return true;
}

}  // namespace tenure::test
