// A list of numbers as a short piece of JSON, for `unpack` in page/trace.js.
//
// The numbers are divided by the power of two that they share, and written in groups of seven bits,
// in base 64. A script keeps 53 bits of each.
#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace tenure::report {

// `differences` suits numbers that lie close to the one before.
enum class Packing { values, differences };

std::string pack(std::span<const std::uint64_t> numbers, Packing packing = Packing::values);

}  // namespace tenure::report
