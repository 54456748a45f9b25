// Which file a recording gets, and what is in it after forks, exits and failures.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <optional>

#include "os/file.hpp"
#include "record/fixture.hpp"
#include "storage/file/io_fault.hpp"
#include "support/child.hpp"
#include "support/errors.hpp"
#include "support/heap_fault.hpp"

namespace tenure::test {
namespace {

TEST_F(Recordings, ExpandTheProcessAndTheRank) {
  path = folder + "/%r-%p-%%p-%z%";
  const std::string rest = "-" + std::to_string(::getpid()) + "-%p-%z%";
  EXPECT_EQ(record_path(*open()), folder + "/0" + rest);
  ::setenv("RANK", "13", 1);
  EXPECT_EQ(record_path(*open()), folder + "/13" + rest);
  ::setenv("RANK", "../1", 1);
  EXPECT_THAT([&] { open(); }, fails_with(ErrorCode::invalid_configuration, "RANK is '../1'"));
}

TEST_F(Recordings, OfSeveralAllocatorsGetAFileEach) {
  const std::array allocators{open("host"), open("cuda:0"), open("sim"), open("sim")};
  for (std::size_t size = 0; const auto& allocator : allocators) {
    churn(*allocator, ++size);
    record_finish(*allocator);
  }
  EXPECT_EQ(sizes_in("out.trace"), Sizes{1});
  EXPECT_EQ(sizes_in("out.cuda0.trace"), Sizes{2});
  EXPECT_EQ(sizes_in("out.sim.trace"), Sizes{3});
  EXPECT_EQ(sizes_in("out.sim-2.trace"), Sizes{4});
  churn(*open(), 5);
  EXPECT_EQ(sizes_in("out.trace"), Sizes{5});
}

TEST_F(Recordings, NameTheDeviceThatTheyAreOf) {
  churn(*open("null(device=on)"), 1);
  EXPECT_EQ(read().device, 0);
  if (cuda_devices().size() > 1) {  // as the stand-in has
    churn(*open("cuda:1"), 1);
    EXPECT_EQ(read().device, 1);
    EXPECT_EQ(read().events.size(), 2U);
  }
}

TEST_F(Recordings, ByTheEnvironmentReplaceOnlyThoseOfAnEarlierRun) {
  std::ofstream(path) << "tenure-trace 1\n" << std::string(1000, 'x');
  ::setenv("TENURE_RECORD", path.c_str(), 1);
  churn(*open_allocator("pool"), 1);
  churn(*open_allocator("pool"), 2);
  churn(*open_allocator("pool"), 3);
  EXPECT_TRUE(holds_in_child([&] {
    churn(*open_allocator("pool"), 4);
    return sizes_in("out." + std::to_string(::getpid()) + ".trace") == Sizes{4};
  }));
  EXPECT_EQ(sizes_in("out.trace"), Sizes{1});
  EXPECT_EQ(sizes_in("out.sim.trace"), Sizes{2});
  EXPECT_EQ(sizes_in("out.sim-2.trace"), Sizes{3});
}

TEST_F(Recordings, ByTheEnvironmentGiveWayToTheSpecAndSkipSources) {
  ::setenv("TENURE_RECORD", (folder + "/unused").c_str(), 1);
  EXPECT_TRUE(open_source("pool(host)")->try_allocate(1));
  churn(*open_allocator("pool(record=OFF)"), 1);
  churn(*open(), 2);
  ::setenv("TENURE_RECORD", "", 1);
  churn(*open_allocator("pool"), 3);
  EXPECT_EQ(files(), 1);
  EXPECT_EQ(read().sizes, Sizes{2});
}

TEST_F(Recordings, NeverReplaceAFileOfAnotherKind) {
  std::ofstream(path) << "import numpy\n";
  EXPECT_THAT([&] { open(); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("is not a Tenure trace")));
  EXPECT_EQ(text(), "import numpy\n");

  std::filesystem::rename(path, folder + "/out.sim.trace");
  const auto first = open();
  EXPECT_EQ(record_path(*open()), folder + "/out.sim-2.trace");
}

TEST_F(Recordings, NameTheirSpec) {
  open_allocator("pool(cpu, limit=8MiB, record='" + path + "')");
  EXPECT_EQ(read().allocator, "pool(cpu, limit=8MiB)");
  EXPECT_EQ(read().device_kind, trace::DeviceKind::host);
  open_allocator(Spec::parse("pool(record='" + path + "')"), open_source("shm"));
  EXPECT_EQ(read().allocator, "pool(shm)");
}

TEST_F(Recordings, ShowANewPeakAtOnceEvenInABurst) {
  const auto allocator = open();
  churn(*allocator, 1, 6000);
  churn(*allocator, GiB);
  EXPECT_EQ(read().peak_live_bytes, GiB);
}

TEST_F(Recordings, HaveMappedFilesWhileThoseAreMapped) {
  const auto allocator = open_allocator("pool(host, limit=2MiB, record='" + path + "')");
  record_mapped_files(*allocator);
  const auto mapped_at_refusal = [&] {
    EXPECT_FALSE(allocator->try_allocate(4 * MiB));
    return read().refusals.back().reserved_bytes.value();
  };
  const std::size_t before = mapped_at_refusal();
  const std::string weights = folder + "/weights";
  std::ofstream(weights).close();
  std::filesystem::resize_file(weights, 8 * MiB);
  const File file(::open(weights.c_str(), O_RDONLY | O_CLOEXEC));
  void* const bytes =
      ::mmap(nullptr, 8 * MiB, PROT_READ | PROT_WRITE, MAP_PRIVATE, file.descriptor(), 0);
  EXPECT_EQ(mapped_at_refusal(), before + 8 * MiB);
  EXPECT_EQ(::munmap(bytes, 8 * MiB), 0);
  EXPECT_EQ(mapped_at_refusal(), before);
  EXPECT_THAT(read().texts, testing::Contains(std::filesystem::canonical(weights).string()));
}

TEST_F(Recordings, AreLeftAloneByAForkedChild) {
  auto allocator = open("host");
  churn(*allocator, 1, 6000);  // so that some are likely to be in the buffer
  const Block inherited = allocator->allocate(2);
  EXPECT_TRUE(holds_in_child([&] {
    churn(*allocator, 3, 10);
    const bool held = allocator->free(inherited) && record_path(*allocator).empty();
    allocator.reset();
    return held;
  }));
  EXPECT_NE(record_path(*open()), path);  // the child did not unlock it
  EXPECT_TRUE(allocator->free(inherited));
  allocator.reset();
  EXPECT_EQ(read().events.size(), 12'002U);
  EXPECT_EQ(files(), 2);
}

TEST_F(Recordings, GoOnInAChildsOwnFileIfThePathHasTheProcess) {
  path = folder + "/%p";
  const auto allocator = open("host");
  const Block inherited = allocator->allocate(1);
  EXPECT_TRUE(holds_in_child([&] {
    churn(*allocator, 2, 3000);
    return allocator->free(inherited) && sizes_in(std::to_string(::getpid())) == Sizes(3000, 2);
  }));
  record_finish(*allocator);
  EXPECT_EQ(sizes_in(std::to_string(::getpid())), Sizes{1});
}

TEST_F(Recordings, ReplayAtAnyMoment) {
  const auto allocator = open();
  EXPECT_FALSE(read().finished);
  churn(*allocator, 1, 500);
  EXPECT_EQ(read().events.size(), 1000U);
  churn(*allocator, 1, 10'000);
  EXPECT_GT(read().sizes.size(), 7000U);  // all but one buffer
  EXPECT_FALSE(allocator->try_allocate(unlimited));
  EXPECT_EQ(read().events.size(), 21'000U);
  EXPECT_FALSE(read().finished);
}

TEST_F(Recordings, RefuseABadPathOrKeyAtOnce) {
  std::ofstream(path) << "precious";
  EXPECT_THAT([&] { open("sim, limit=much"); }, fails_with(ErrorCode::invalid_configuration));
  EXPECT_THAT([&] { open_allocator("pool(recrod=x)"); },
              fails_with(ErrorCode::invalid_configuration, "did you mean 'record'?"));
  EXPECT_EQ(text(), "precious");
  EXPECT_THAT([&] { record(nullptr, path); }, fails_with(ErrorCode::invalid_argument));
  EXPECT_THAT([&] { record(open_allocator("pool"), ""); },
              fails_with(ErrorCode::invalid_configuration, "not a path"));
  path = folder + "/missing/out";
  EXPECT_THAT([&] { open(); }, fails_with(ErrorCode::io, path + "': No such file"));
  path = folder;
  EXPECT_THAT([&] { open(); }, fails_with(ErrorCode::io, "Is a directory"));
  path = folder + "/full";
  const IoFault full("pwrite", ENOSPC);
  EXPECT_THAT([&] { open(); }, fails_with(ErrorCode::io, "No space left"));
}

TEST_F(Recordings, StopWhenTheFileCannotGrow) {
  EXPECT_TRUE(holds_in_child([&] {
    const rlimit limit{2000, 2000};
    ::setrlimit(RLIMIT_FSIZE, &limit);
    testing::internal::CaptureStderr();
    const auto allocator = open();
    churn(*allocator, 1, 1000);
    const std::string said = testing::internal::GetCapturedStderr();
    return std::count(said.begin(), said.end(), '\n') == 1 && said.find(path) != said.npos &&
           testing::Value([&] { record_finish(*allocator); },
                          fails_with(ErrorCode::io, "File too large"));
  }));
  EXPECT_FALSE(read().finished);
  EXPECT_GT(read().sizes.size(), 50U);
}

TEST_F(Recordings, GoThroughAPipeAndOutliveItsReader) {
  ASSERT_EQ(::mkfifo(path.c_str(), 0600), 0);
  const int reader = ::open(path.c_str(), O_RDONLY | O_NONBLOCK);
  churn(*open(), 5);
  std::string bytes(4096, '\0');
  bytes.resize(std::max<ssize_t>(::read(reader, bytes.data(), bytes.size()), 0));
  EXPECT_THAT(bytes, testing::MatchesRegex("tenure-trace 1\n#[^\n]*\nalloc 1 5\nfree 1\nend\n"));

  const auto allocator = open();
  EXPECT_THAT([&] { open(); }, fails_with(ErrorCode::io, "busy"));
  ::close(reader);
  testing::internal::CaptureStderr();
  churn(*allocator, 5);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr("Broken pipe"));
}

TEST_F(Recordings, StopWhenTheHeapIsFull) {
  if (!HeapFault::available()) {
    GTEST_SKIP() << "a sanitizer owns operator new";
  }
  const auto allocator = open();
  churn(*allocator, 1);
  std::optional<HeapFault> fault;  // set between the allocator's work and the recorder's
  record_sites(
      [](void* context) {
        static_cast<std::optional<HeapFault>*>(context)->emplace(0);
        return "a.py:1";
      },
      &fault);
  testing::internal::CaptureStderr();
  churn(*allocator, 1);
  fault.reset();
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr("stops here"));
  EXPECT_THROW(record_finish(*allocator), std::bad_alloc);
  EXPECT_EQ(read().sizes, Sizes{1});
}

}  // namespace
}  // namespace tenure::test
