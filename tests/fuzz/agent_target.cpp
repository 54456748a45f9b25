// What one agent is told by another. No UCX is behind it, so nothing connects or listens.
#include <gtest/gtest.h>

#include "fuzz/choices.hpp"
#include "fuzz/target.hpp"
#include "storage/remote/scripted_network.hpp"
#include "storage/remote/shared_windows.hpp"
#include "storage/remote/ucx_caller.hpp"
#include "storage/remote/ucx_lending.hpp"
#include "storage/remote/ucx_service.hpp"

namespace tenure::test {
namespace {

namespace ucx = remote::ucx;

template <typename Format>
void expect_refused_or_kept(std::string_view bytes) {
  try {
    EXPECT_EQ(Format::deserialize(bytes).serialize(), bytes);
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), ErrorCode::invalid_argument);
  }
}

void fuzz_agent_formats(std::string_view bytes) {
  expect_refused_or_kept<Descriptor>(bytes);
  expect_refused_or_kept<ucx::Card>(bytes);
  expect_refused_or_kept<remote::Window>(bytes);
}

// One agent's end of a connection, and 8 bytes that it may touch between two that it may not.
struct AgentEnd {
  AgentEnd() {
    auto plain = std::make_unique<ScriptedNetwork>();
    script = plain.get();
    network = ucx::with_lending(std::move(plain), windows);
  }

  Region inner() { return {{}, reinterpret_cast<Address>(&memory[1]), 8}; }

  // No text is a window's, so no file is ever opened.
  void hear(Choices& choices, std::uint64_t generation) {
    const auto number = [&] { return choices.one_of<std::uint64_t>({0, 8, 4, 1, 9, unlimited}); };
    const std::uint64_t id = choices.below(5);
    const auto type = static_cast<std::uint32_t>(choices.below(ucx::forget + 6));
    if (type == ucx::forget + 2) {
      script->offer(id, number());
    } else if (type == ucx::forget + 3) {
      script->finish_moving();
    } else if (type == ucx::forget + 4) {
      script->arriving.push_back({.what = ucx::Event::What::broken});
    } else {
      script->say({type, static_cast<std::uint32_t>(choices.below(256)), id,
                   generation + choices.below(2), number(), number(), number(), number()},
                  choices.one_of({"", "\xff text"}));
    }
  }

  std::string memory = "<........>";
  remote::SharedWindows windows;
  ScriptedNetwork* script = nullptr;
  std::unique_ptr<ucx::Network> network;
};

void fuzz_agent_service(Choices& choices, AgentEnd& end) {
  remote::Self self("owner", {});
  const std::uint64_t generation = self.grants.add(end.inner(), 0);
  {
    ucx::Service service(self, *end.network, choices.one_in(2), {}, 1);
    while (!choices.done() && !service.over()) {
      end.hear(choices, generation);
      if (!choices.one_in(4)) {
        service.step();
      }
    }
  }
  require(self.grants.revoke(generation, {}), "no pin outlasts its connection");
}

void fuzz_agent_caller(Choices& choices, AgentEnd& end) {
  const ucx::Card card;
  std::uint64_t hellos = 0;
  ucx::Caller caller(*end.network, true, card, card, hellos);
  const auto job = std::make_shared<remote::Job>();
  job->direction = choices.one_of({remote::Direction::read, remote::Direction::write});
  job->legs = {{end.inner().subregion(0, 4)}, {end.inner().subregion(4, 4)}};
  job->notification = choices.one_in(2) ? std::optional("n") : std::nullopt;
  job->deadline = remote::Clock::time_point::max();
  const auto outcome = job->promise.future();
  caller.start(job);
  caller.step();
  end.script->say({.type = ucx::welcome, .id = hellos});
  caller.step();
  while (!choices.done()) {
    const bool had_ended = caller.idle();
    const std::string before = end.memory;
    end.hear(choices, 0);
    if (!choices.one_in(4)) {
      caller.step();
    }
    require(!had_ended || end.memory == before, "a transfer that has ended touches nothing");
  }
  caller.fail_all({});
  if (job->direction == remote::Direction::write) {
    EXPECT_EQ(end.memory, "<........>");
  } else if (!outcome.get()) {
    EXPECT_EQ(end.memory, "<xxxxxxxx>") << "a read that succeeds has all its bytes";
  }
}

void fuzz_agent_messages(std::string_view input) {
  Choices choices(input);
  AgentEnd end;
  (choices.one_in(2) ? fuzz_agent_caller : fuzz_agent_service)(choices, end);
  require(end.memory.front() == '<' && end.memory.back() == '>', "it stays inside its range");
}

const FuzzTarget agent_formats_target("descriptor", fuzz_agent_formats);
const FuzzTarget agent_messages_target("agent", fuzz_agent_messages);

}  // namespace
}  // namespace tenure::test
