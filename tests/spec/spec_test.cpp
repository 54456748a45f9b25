#include "tenure/spec.hpp"

#include "support/errors.hpp"

namespace tenure::test {
namespace {

TEST(Spec, ReadsAnySpacingAndCaseAndPrintsOneForm) {
  const Spec spec = Spec::parse(" Tiers ( CUDA : 1 ( Size = 1.5 GB ), disk(dir=/A b), host(), ) ");
  EXPECT_EQ(to_string(spec), "tiers(cuda:1(size=1.5 GB), disk(dir=/A b), host)");
  EXPECT_EQ(spec.arguments[0].index, 1);
}

TEST(Spec, QuotesValuesThatNeedIt) {
  for (const char* value : {"a,b", "(", " x", "say \"hi\"", "it's", ""}) {
    Spec spec{.name = "file"};
    spec.set("path", "old");
    spec.set("Path", value);
    const Spec again = Spec::parse(to_string(spec));
    ASSERT_EQ(again.options.size(), 1U);
    EXPECT_EQ(again.options[0].value, value);
  }
}

TEST(Spec, OpensWhatItNames) {
  EXPECT_EQ(open_allocator("pool")->name(), "pool(sim)");
  EXPECT_EQ(open_allocator("POOL(Cpu)")->name(), "pool(host)");
  EXPECT_EQ(open_source("sim(capacity=80GiB)")->meter().capacity(), 80 * GiB);
  const std::shared_ptr<Allocator> pool = open_allocator("pool(limit=8m, shm)");
  EXPECT_EQ(pool->place().kind, Kind::shm);
  EXPECT_FALSE(pool->try_allocate(8 * MiB + 1));
}

TEST(Spec, PointsAtEachMistake) {
  const std::vector<std::pair<std::string, const char*>> cases{
      {"", "column 1: expected a name, found the end"},
      {"pol", "column 1: unknown allocator 'pol'; did you mean 'pool'?"},
      {"pool(smh)", "column 6: unknown source 'smh'; did you mean"},
      {"pool(sim, limt=1g)", "column 11: 'pool' has no key 'limt'; did you mean 'limit'?"},
      {"pool(sim(capacty=1g))", "did you mean 'capacity'?"},
      {"pool(limit=lots)", "column 6: limit: 'lots' is not a size"},
      {"pool(limit=)", "column 12: expected a value"},
      {"pool(limit=1, limit=2)", "column 15: 'limit' is given twice"},
      {"pool(limit='1g", "expected a closing quote"},
      {"pool(sim", "column 9: expected ',' or ')', found the end"},
      {"pool(sim))", "column 10: expected the end, found ')'"},
      {"pool(sim, host)", "column 11: 'pool' has no use for the argument 'host'"},
      {"pool(host:1)", "'host' takes no index"},
      {"pool(host:-1)", "expected an index"},
      {"pool(sim(views=maybe))", "'maybe' is not on or off"},
      {"pool(sim(capacity=1PiB))", "at most 16.00 TiB"},
      {"pool(disk)", "column 6: 'disk' needs the key 'dir'"},
      {"pool(host(numa_node=x))", "'x' is not a whole number"},
      {"pool(file(path=/proc/self/exe))", "read-only"},
      {"arena(host)", "'arena' needs the key 'size'"},
      {"cache(per_size=many)", "'many' is not a whole number"},
      {"host", "did you mean 'pool(host)'?"},
      {"pool\x1b", "found '?'"},
  };
  for (const auto& row : cases) {
    EXPECT_THAT([&] { open_allocator(row.first); },
                fails_with(ErrorCode::invalid_configuration, row.second));
  }
}

TEST(Spec, RefusesEndlessNesting) {
  std::string text;
  for (int i = 0; i < 100'000; ++i) {
    text += "pool(";
  }
  EXPECT_THAT([&] { Spec::parse(text); }, fails_with(ErrorCode::invalid_configuration, "nested"));
}

TEST(Spec, RefusesANullSource) {
  for (const char* text : {"pool", "arena", "cache(arena)"}) {
    EXPECT_THAT([&] { open_allocator(Spec::parse(text), nullptr); },
                fails_with(ErrorCode::invalid_argument, "needs a source"));
  }
}

TEST(Spec, GivesStreamArenasEachOfTheirOptions) {
  const auto arenas = open_allocator("streams(host, alignment=1KiB, first_chunk=64KiB)");
  const Block first = arenas->allocate(1);
  EXPECT_EQ(arenas->allocate(1).address, first.address + KiB);
  EXPECT_EQ(arenas->stats().reserved_bytes / KiB, 64U);  // with some room to align in
}

}  // namespace
}  // namespace tenure::test
