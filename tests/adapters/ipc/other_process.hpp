// A second process that can use CUDA, which a forked child cannot.
//
// It is the test program again, running the same test. There the constructor runs `role` and
// exits, so it must be the first thing that the test does.
#pragma once

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <functional>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "os/file.hpp"

namespace tenure::test {

class Channel {
 public:
  explicit Channel(int descriptor = -1) : socket_(descriptor) {}

  void send(const std::string& message) const {
    EXPECT_GT(::send(socket_.descriptor(), message.data(), message.size(), MSG_NOSIGNAL), 0);
  }

  // Empty once the other side has gone.
  std::string receive() const {
    std::string message(1024, '\0');
    const ssize_t size = ::recv(socket_.descriptor(), message.data(), message.size(), 0);
    return message.substr(0, size > 0 ? size : 0);
  }

 private:
  File socket_;
};

class OtherProcess : public Channel {
 public:
  explicit OtherProcess(const std::function<void(const Channel&)>& role,
                        std::vector<std::string> environment = {}) {
    if (const char* const descriptor = std::getenv("TENURE_TEST_CHANNEL")) {
      role(Channel(std::atoi(descriptor)));
      std::exit(testing::Test::HasFailure() ? 1 : 0);
    }
    int ends[2] = {};
    EXPECT_EQ(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends), 0);
    static_cast<Channel&>(*this) = Channel(ends[0]);
    const File own(ends[1]);
    const File inherited(::dup(ends[1]));
    environment.push_back("TENURE_TEST_CHANNEL=" + std::to_string(inherited.descriptor()));
    spawn(environment);
  }

  ~OtherProcess() {
    if (process_ != 0) {
      EXPECT_EQ(wait(), 0);
    }
  }

  // Closes the channel first. Returns the status as `waitpid` gives it.
  int wait() {
    static_cast<Channel&>(*this) = Channel();
    int status = -1;
    ::waitpid(std::exchange(process_, 0), &status, 0);
    return status;
  }

  // The channel stays open, for any child that the process has forked.
  void kill() {
    ::kill(process_, SIGKILL);
    ::waitpid(std::exchange(process_, 0), nullptr, 0);
  }

 private:
  void spawn(std::vector<std::string>& environment) {
    const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
    std::string program = "/proc/self/exe";
    std::string filter =
        std::string("--gtest_filter=") + test.test_suite_name() + "." + test.name();
    std::string brief = "--gtest_brief=1";
    char* const arguments[] = {program.data(), filter.data(), brief.data(), nullptr};
    std::vector<char*> variables;
    variables.reserve(environment.size());
    for (std::string& variable : environment) {
      variables.push_back(variable.data());
    }
    for (char** variable = environ; *variable != nullptr; ++variable) {
      variables.push_back(*variable);
    }
    variables.push_back(nullptr);
    EXPECT_EQ(
        ::posix_spawn(&process_, program.c_str(), nullptr, nullptr, arguments, variables.data()),
        0);
  }

  pid_t process_ = 0;
};

}  // namespace tenure::test
