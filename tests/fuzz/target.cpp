// libFuzzer's entry points. `--target=NAME` chooses the target, and other flags are libFuzzer's.
#include "fuzz/target.hpp"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <map>

#include "support/cuda.hpp"

namespace tenure::test {
namespace {

auto& fuzz_targets() {
  static std::map<std::string_view, void (*)(std::string_view)> targets;
  return targets;
}

void (*chosen_target)(std::string_view) = nullptr;

class AbortOnFailure final : public testing::EmptyTestEventListener {
  void OnTestPartResult(const testing::TestPartResult& result) override {
    if (result.failed()) {
      std::cerr << result << '\n';
      std::abort();
    }
  }
};

struct ScratchFolder {
  ScratchFolder() { EXPECT_NE(::mkdtemp(path.data()), nullptr); }
  ~ScratchFolder() { std::filesystem::remove_all(path); }

  // In memory where there is such a folder, since some targets sync what they write.
  std::string path =
      (::access("/dev/shm", W_OK) == 0 ? "/dev/shm/" : testing::TempDir()) + "tenure-fuzz-XXXXXX";
};

}  // namespace

FuzzTarget::FuzzTarget(const char* name, void (*run)(std::string_view)) {
  fuzz_targets().emplace(name, run);
}

void require(bool holds, const char* promise) {
  EXPECT_TRUE(holds) << promise;
}

std::string fresh_scratch_folder() {
  static const ScratchFolder folder;
  for (const auto& entry : std::filesystem::directory_iterator(folder.path)) {
    std::filesystem::remove_all(entry);
  }
  return folder.path;
}

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names
extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  for (const std::string_view argument : std::span(*arguments, *count)) {
    for (const auto& [name, run] : fuzz_targets()) {
      chosen_target = argument == "--target=" + std::string(name) ? run : chosen_target;
    }
  }
  if (chosen_target == nullptr) {
    std::cerr << "give --target=NAME, one of:";
    for (const auto& [name, run] : fuzz_targets()) {
      std::cerr << ' ' << name;
    }
    std::cerr << '\n';
    std::exit(2);
  }
  ::unsetenv("TENURE_RECORD");
  testing::UnitTest::GetInstance()->listeners().Append(new AbortOnFailure);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  const std::uint64_t resources = STAND_IN(live)(STAND_IN_ALL_RESOURCES);
  chosen_target({data, size});
  EXPECT_STREQ(STAND_IN(take_violations)(), "");
  EXPECT_EQ(STAND_IN(live)(STAND_IN_ALL_RESOURCES), resources) << "it leaked in the driver";
  return 0;
}
// NOLINTEND(readability-identifier-naming)

}  // namespace tenure::test
