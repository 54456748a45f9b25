#include <fstream>

#include "support/cuda.hpp"
#include "support/errors.hpp"
#include "support/loopback_agent.hpp"

namespace tenure::test {
namespace {

struct Logged final : Registration {
  Logged(std::string& events, char mark) : log(events), name(mark) {}
  ~Logged() override { log += name; }

  std::string& log;
  char name;
};

TEST(Registrations, EndOnceNewestFirstAndBeforeTheMemory) {
  std::string log;
  const auto logged = [&](char name) {
    return [&log, name](const Region&) { return std::make_unique<Logged>(log, name); };
  };
  Storage storage(Region{}, std::make_shared<Logged>(log, 'M'));
  const Registration& first = storage.add_registration("a", logged('a'));
  storage.add_registration("b", logged('b'));
  EXPECT_THAT([&] { storage.add_registration("a", logged('x')); },
              fails_with(ErrorCode::already_registered, "'a'"));
  EXPECT_EQ(&storage.registration("a"), &first);
  EXPECT_FALSE(storage.has_registration("c"));
  EXPECT_THAT([&] { storage.registration("c"); }, fails_with(ErrorCode::not_registered));

  View view = storage;
  storage = {};
  EXPECT_EQ(log, "");
  view = {};
  EXPECT_EQ(log, "baM");
  EXPECT_THAT([&] { storage.add_registration("a", logged('y')); },
              fails_with(ErrorCode::invalid_argument, "never made"));
}

TEST(Registrations, ThatFailLeaveTheStorageUsableAndUnregistered) {
  LoopbackAgent agent;
  const Storage storage = host_source()->allocate(10);
  agent.refuse_next();
  EXPECT_THAT([&] { storage.register_with(agent); }, fails_with(ErrorCode::transport));
  EXPECT_FALSE(storage.has_registration("loopback"));
  storage.register_with(agent);
  EXPECT_TRUE(storage.has_registration("loopback"));
}

TEST(Registrations, CanBeRemovedAndMadeAgain) {
  LoopbackAgent agent;
  const Storage storage = host_source()->allocate(10);
  storage.register_with(agent);
  storage.remove_registration("loopback");
  EXPECT_EQ(agent.registered(), 0U);
  EXPECT_THAT([&] { storage.descriptor(); }, fails_with(ErrorCode::not_registered));
  EXPECT_THAT([&] { storage.remove_registration("loopback"); },
              fails_with(ErrorCode::not_registered, "'loopback'"));
  storage.register_with(agent);
  EXPECT_EQ(storage.descriptor().agent, "loopback");
}

TEST(Registrations, AreRefusedForRemoteMemory) {
  const Storage remote(Region{{Kind::remote}, 0, 10}, nullptr);
  EXPECT_THAT([&] { remote.add_registration("a", [](const Region&) { return nullptr; }); },
              fails_with(ErrorCode::invalid_argument, "another process"));
}

TEST(Descriptors, LeadAPeerToExactlyThoseBytes) {
  LoopbackAgent other("other");
  LoopbackAgent agent;
  const Storage storage = cuda_source()->allocate(10);
  storage.register_with(other);
  storage.register_with(agent);
  set_contents(storage, "0123456789");
  EXPECT_EQ(storage.descriptor().agent, "other");
  EXPECT_THAT([&] { storage.descriptor("nobody"); },
              fails_with(ErrorCode::not_registered, "nobody"));

  const Storage local = host_source()->allocate(3);
  agent.read(local, Descriptor::deserialize(storage.view(4, 3).descriptor("loopback").serialize()));
  agent.write(storage.view(0, 3).descriptor("loopback"), local);
  EXPECT_EQ(contents(storage), "4563456789");

  const std::shared_ptr<Source> parts = view_source(storage);
  EXPECT_EQ(parts->allocate(5).descriptor(), storage.view(0, 5).descriptor());
}

TEST(Descriptors, ReadTheSampleOfVersion1AndRefuseEveryOtherLength) {
  std::ostringstream file;
  file << std::ifstream(TENURE_SOURCE_DIR "/tests/core/samples/version-1.descriptor").rdbuf();
  const std::string bytes = file.str();
  Descriptor expected{"worker-1", MemoryType::vram, 3, 0x7f0000001000, 4096, 0x1234abcd, "done"};
  EXPECT_EQ(Descriptor::deserialize(bytes), expected);
  EXPECT_EQ(expected.serialize(), bytes);
  EXPECT_EQ(testing::PrintToString(expected),
            "4096 bytes at 0x7f0000001000 in VRAM 3 of 'worker-1', generation 0x1234abcd, "
            "notifying 'done'");
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_THAT([&] { Descriptor::deserialize(bytes.substr(0, size)); },
                fails_with(ErrorCode::invalid_argument, "cut short"));
  }
  for (const std::string& bad : {bytes + "x", "X" + bytes.substr(1), "TNRD\2" + bytes.substr(5)}) {
    EXPECT_THAT([&] { Descriptor::deserialize(bad); }, fails_with(ErrorCode::invalid_argument));
  }
  expected.notification.reset();
  EXPECT_EQ(Descriptor::deserialize(expected.serialize()), expected);
}

TEST(Borrow, KeepsTheTensorAliveAndNeverFreesIt) {
  auto values = std::make_shared<std::array<float, 6>>();
  const std::weak_ptr<void> watch = values;
  Storage storage = borrow({values->data(), {}, 4, {2, 1, 3}, {3, 99, 1}, values}, {});
  EXPECT_EQ(storage.host_pointer(), values->data());
  EXPECT_EQ(storage.size(), 24U);
  values.reset();
  EXPECT_FALSE(watch.expired());
  storage = {};
  EXPECT_TRUE(watch.expired());
  EXPECT_EQ(borrow({.shape = {3, 0}, .strides = {5, 5}}, {}).size(), 0U);
}

TEST(Borrow, RefusesWhatItCannotUse) {
  int value = 0;
  const std::vector<std::pair<Tensor, const char*>> cases{
      {{&value, {Kind::cuda, 1}}, "it is on cuda:1, not on host"},
      {{&value, {}, 4, {2, 3}, {1, 2}}, "not contiguous: dimension 1 has stride 2"},
      {{&value, {}, 4, {2}, {1, 1}}, "differ in length"},
      {{&value, {}, 4, {-2}}, "negative"},
      {{&value, {}, 4, {1L << 40, 1L << 40}}, "overflows"},
      {{nullptr, {}, 4, {2}}, "null"},
  };
  for (const auto& row : cases) {
    EXPECT_THAT([&] { borrow(row.first, {}); },
                fails_with(ErrorCode::invalid_argument, row.second));
  }
}

}  // namespace
}  // namespace tenure::test
