#include "tenure/size.hpp"

#include "support/errors.hpp"

namespace tenure::test {
namespace {

TEST(Size, ReadsWhatPeopleType) {
  const std::vector<std::pair<const char*, std::size_t>> cases{
      {"4096", 4096},         {"0", 0},           {"512MiB", 512 * MiB},
      {"1.5 GB", 1500000000}, {"8g", 8 * GiB},    {" 2 kb ", 2000},
      {"1K", 1024},           {".5mib", MiB / 2}, {"3Gi", 3 * GiB},
      {"1.1GB", 1100000000},  {"0.1k", 102},      {"12 bytes", 12},
      {"2TB", 2000000000000}, {"7.0", 7},         {"18446744073709551615", unlimited},
  };
  for (const auto& [text, bytes] : cases) {
    EXPECT_EQ(parse_size(text), bytes) << text;
  }
}

TEST(Size, NamesWhatIsWrong) {
  const std::vector<std::pair<const char*, const char*>> cases{
      {"", "write it like"},    {"GiB", "write it like"}, {"-1", "negative"},
      {"1,5GB", "use a point"}, {"1.5", "needs a unit"},  {"8 gigs", "unknown unit 'gigs'"},
      {"16384PiB", "64 bits"},  {"1e9", "unknown unit"},  {"18446744073709551616", "64 bits"},
  };
  for (const auto& row : cases) {
    EXPECT_THAT([&] { parse_size(row.first); },
                fails_with(ErrorCode::invalid_argument, row.second));
  }
}

TEST(Size, PrintsInTheLargestUnitThatFits) {
  EXPECT_EQ(format_size(1023), "1023 B");
  EXPECT_EQ(format_size(3 * GiB / 2), "1.50 GiB");
  EXPECT_EQ(format_size(GiB - 1), "1.00 GiB");
  EXPECT_EQ(format_size(unlimited), "16.00 EiB");
}

}  // namespace
}  // namespace tenure::test
