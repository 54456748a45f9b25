#include "cli/child_process.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <string>
#include <system_error>

namespace tenure::cli {
namespace {

// All but those of job control, which stop and continue the whole group.
sigset_t watched_signals() {
  sigset_t signals;
  ::sigfillset(&signals);
  for (const int signal : {SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT}) {
    ::sigdelset(&signals, signal);
  }
  return signals;
}

pid_t fork_dependant() {
  const pid_t parent = ::getpid();
  const pid_t child = ::fork();
  if (child < 0) {
    throw std::system_error(errno, std::generic_category(), "cannot start a process");
  }
  if (child == 0 && (::prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || ::getppid() != parent)) {
    ::_exit(EXIT_FAILURE);
  }
  return child;
}

// The two ends of a connection, closed on exec.
struct Channel {
  Channel() {
    if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
      throw std::system_error(errno, std::generic_category(), "cannot start a process");
    }
  }

  static void send(int end, int value) { ::send(end, &value, sizeof value, MSG_NOSIGNAL); }

  // 0 once the other end is closed.
  static int receive(int end) {
    int value = 0;
    while (::recv(end, &value, sizeof value, 0) < 0 && errno == EINTR) {
    }
    return value;
  }

  int ends[2] = {-1, -1};
};

// A signal does not say whether it was sent to one process, or to a whole group or job. This idle
// process, whose id nobody knows, gets only the second kind.
class Witness {
 public:
  explicit Witness(std::span<char*> command) : process_(fork_dependant()) {
    if (process_ == 0) {
      pose_as(command);
      serve();
    }
    ::close(channel_.ends[1]);
  }

  Witness(const Witness&) = delete;
  Witness& operator=(const Witness&) = delete;

  ~Witness() {
    ::kill(process_, SIGKILL);
    ::waitpid(process_, nullptr, 0);
  }

  bool got(int signal) const {
    Channel::send(channel_.ends[0], signal);
    return Channel::receive(channel_.ends[0]) == signal;
  }

 private:
  // So that a search by name finds it only if it finds the program.
  static void pose_as(std::span<char*> command) {
    ::prctl(PR_SET_NAME, "signal witness");
    if (program_invocation_name < command.front()) {
      std::memset(program_invocation_name, 0, command.front() - program_invocation_name);
    }
  }

  [[noreturn]] void serve() const {
    for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, channel_.ends[0]}) {
      if (descriptor != channel_.ends[1]) {
        ::close(descriptor);
      }
    }
    while (const int signal = Channel::receive(channel_.ends[1])) {
      sigset_t one;
      ::sigemptyset(&one);
      ::sigaddset(&one, signal);
      const timespec grace{.tv_sec = 0, .tv_nsec = 30'000'000};  // for senders that go one by one
      Channel::send(channel_.ends[1], ::sigtimedwait(&one, nullptr, &grace));
    }
    ::_exit(EXIT_SUCCESS);
  }

  Channel channel_;
  pid_t process_;
};

pid_t start(std::span<char*> command, const sigset_t& mask, sighandler_t on_child) {
  const Channel channel;
  const pid_t child = fork_dependant();
  if (child == 0) {
    ::signal(SIGCHLD, on_child);
    ::sigprocmask(SIG_SETMASK, &mask, nullptr);
    ::execvp(command.front(), command.data());
    Channel::send(channel.ends[1], errno);
    ::_exit(EXIT_FAILURE);
  }
  ::close(channel.ends[1]);
  const int error = Channel::receive(channel.ends[0]);
  ::close(channel.ends[0]);
  if (error != 0) {
    ::waitpid(child, nullptr, 0);
    const std::string name = command.front();
    throw std::runtime_error("cannot run '" + name +
                             "': " + std::generic_category().message(error) +
                             (name.ends_with(".py") ? "; put python before a script" : ""));
  }
  return child;
}

// When the program closes a pipe, the other side should see that.
void let_go_of(int descriptor) {
  if (::fcntl(descriptor, F_GETFD) == 0) {  // inherited, and not one of ours
    ::close(descriptor);
  }
}

}  // namespace

int run_child(std::span<char*> command) {
  const sigset_t watched = watched_signals();
  sigset_t earlier;
  ::sigprocmask(SIG_BLOCK, &watched, &earlier);
  const sighandler_t on_child = ::signal(SIGCHLD, SIG_DFL);  // if ignored, no status is kept
  const Witness witness(command);
  const pid_t child = start(command, earlier, on_child);
  let_go_of(STDIN_FILENO);
  let_go_of(STDOUT_FILENO);

  int status = 0;
  while (::waitpid(child, &status, WNOHANG) != child) {
    const int signal = ::sigwaitinfo(&watched, nullptr);
    if (signal > 0 && signal != SIGCHLD &&
        (!witness.got(signal) || ::getpgid(child) != ::getpgrp())) {
      ::kill(child, signal);
    }
  }
  return status;
}

void run_apart(const std::function<void()>& action) {
  const Channel channel;
  const pid_t child = fork_dependant();
  if (child == 0) {
    try {
      action();
    } catch (const std::exception& error) {
      ::send(channel.ends[1], error.what(), std::strlen(error.what()), MSG_NOSIGNAL);
    }
    ::_exit(EXIT_SUCCESS);
  }
  ::close(channel.ends[1]);
  std::array<char, 4096> message{};
  const ssize_t length = ::recv(channel.ends[0], message.data(), message.size() - 1, 0);
  ::close(channel.ends[0]);
  ::waitpid(child, nullptr, 0);
  if (length > 0) {
    throw std::runtime_error(message.data());
  }
}

void end_as(int status) {
  if (!WIFSIGNALED(status)) {
    std::exit(WEXITSTATUS(status));
  }
  const int signal = WTERMSIG(status);
  ::prctl(PR_SET_DUMPABLE, 0);  // the program's core file is the one that matters
  ::signal(signal, SIG_DFL);
  sigset_t one;
  ::sigemptyset(&one);
  ::sigaddset(&one, signal);
  ::sigprocmask(SIG_UNBLOCK, &one, nullptr);
  ::raise(signal);
  ::_exit(128 + signal);  // a container's first process does not die of its own signals
}

}  // namespace tenure::cli
