// Numbers and names as the reports write them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace tenure::report {

std::string grouped(std::uint64_t count);

// "1 block", "1,024 blocks"
std::string counted(std::uint64_t count, std::string_view noun, std::string_view plural = "s");

std::string percent(std::size_t part, std::size_t whole);

}  // namespace tenure::report
