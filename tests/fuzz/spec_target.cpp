// Any text is refused with a column, or prints as a spec that parses to the same. What parses is
// opened and used, once it is confined to the scratch folder and to little memory.
#include <algorithm>

#include <gmock/gmock.h>

#include "fuzz/target.hpp"
#include "spec/catalogue.hpp"
#include "tenure/tenure.hpp"

namespace tenure::test {
namespace {

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

// Sizes that no machine has stay, since they must be refused.
void bound(std::string& value, std::size_t refused_from) {
  try {
    const std::size_t size = parse_size(value);
    value = size > 8 * MiB && size < refused_from ? "8m" : value;
  } catch (const Error&) {
  }
}

// False if it names a source that is not known to stay on this machine, such as `s3`.
bool confine(Spec& spec, const std::string& folder) {
  const bool real = is_among(spec.name, {"host", "cpu", "shm", "pinned", "unified", "disk"});
  const bool local = real || is_among(spec.name, {"cuda", "gpu", "file", "null", "sim"});
  const auto named = [&](const SourceEntry& entry) { return entry.name == spec.name; };
  if (!local && std::ranges::any_of(known_sources(), named)) {
    return false;
  }
  for (Spec::Option& option : spec.options) {
    if (is_among(option.key, {"dir", "record"})) {
      option.value = folder + "/" + (option.key == "dir" ? "." : "trace");
    } else if (option.key == "socket") {
      option.value = folder + "/socket";
    } else if (is_among(option.key, {"path", "plan"})) {
      option.value = TENURE_SOURCE_DIR "/tests/plan/version-1.csv";  // which is only read
    } else if (is_among(option.key, {"size", "reserve", "alignment", "page"})) {
      bound(option.value, std::size_t{1} << 48);
    }
  }
  return std::ranges::all_of(spec.arguments, [&](Spec& inner) { return confine(inner, folder); });
}

void open_and_use(const Spec& spec) {
  if (spec.name == "tiers" || spec.name == "server") {
    open_store(to_string(spec), {.block_size = 64 * KiB})->check();
    return;
  }
  const auto named = [&](const PolicyEntry& entry) { return entry.name == spec.name; };
  if (std::ranges::none_of(known_policies(), named)) {
    EXPECT_NE(open_source(spec)->name(), "");
  }
  const std::shared_ptr<Allocator> allocator = open_allocator(to_string(spec));
  EXPECT_TRUE(allocator->free(allocator->try_allocate(1000)));
  allocator->trim();
  allocator->check();
  EXPECT_THAT(stats_json(*allocator), testing::HasSubstr("\"live_bytes\""));
}

void fuzz_spec(std::string_view text) {
  Spec spec;
  try {
    spec = Spec::parse(text);
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), ErrorCode::invalid_configuration);
    EXPECT_THAT(error.what(), testing::HasSubstr("column"));
    return;
  }
  EXPECT_EQ(to_string(Spec::parse(to_string(spec))), to_string(spec));
  try {
    if (confine(spec, fresh_scratch_folder())) {
      open_and_use(spec);
    }
  } catch (const Error& error) {
    EXPECT_NE(error.code(), ErrorCode::operation_failed) << error.what();
  } catch (const OutOfMemory&) {
  }
}

const FuzzTarget spec_target("spec", fuzz_spec);

}  // namespace
}  // namespace tenure::test
