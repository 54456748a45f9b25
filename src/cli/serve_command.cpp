#include "cli/serve_command.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <ctime>

#include "base/text.hpp"
#include "cli/default_tiers.hpp"
#include "tenure/spec.hpp"

namespace tenure::cli {
namespace {

void log_line(std::string_view line) {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> time{};
  std::strftime(time.data(), time.size(), "%FT%TZ", ::gmtime_r(&now, &parts));
  std::fprintf(stderr, "%s %s\n", time.data(), printable(line).c_str());
}

// They then wait for `sigtimedwait`, also if they come while the tiers open.
sigset_t block_stop_signals() {
  sigset_t signals;
  ::sigemptyset(&signals);
  ::sigaddset(&signals, SIGTERM);
  ::sigaddset(&signals, SIGINT);
  struct sigaction on_hangup {};
  if (::sigaction(SIGHUP, nullptr, &on_hangup) == 0 && on_hangup.sa_handler != SIG_IGN) {
    ::sigaddset(&signals, SIGHUP);  // but not under nohup
  }
  ::sigprocmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

// Each client takes two descriptors.
void raise_descriptor_limit() {
  if (rlimit limit{}; ::getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &limit);
  }
}

// Returns why the server is to stop.
std::string wait_for_stop(const StoreServer& server, const sigset_t& signals,
                          std::optional<unsigned> idle_exit) {
  const timespec tick{.tv_sec = 0, .tv_nsec = 250'000'000};
  while (!idle_exit || server.idle_time() < std::chrono::seconds(*idle_exit)) {
    if (const int signal = ::sigtimedwait(&signals, nullptr, idle_exit ? &tick : nullptr);
        signal > 0) {
      return ::strsignal(signal);
    }
  }
  return "no client for " + std::to_string(*idle_exit) + " s";
}

}  // namespace

Outcome run_serve(const ServeArguments& arguments) {
  const sigset_t signals = block_stop_signals();
  std::signal(SIGPIPE, SIG_IGN);  // the log's reader may go
  raise_descriptor_limit();
  const std::string spec = read_option("--store", [&] { return resolve_default(arguments.store); });
  std::unique_ptr<StoreServer> server;
  try {
    server =
        serve_store(spec, {.socket = arguments.socket, .group = arguments.group, .log = log_line});
  } catch (const OutOfMemory& error) {
    throw Error(error.code(), std::string("--store: ") + error.what());
  }
  log_line("process " + std::to_string(::getpid()) + " serves " + spec + " on " + arguments.socket);
  log_line("stopping: " + wait_for_stop(*server, signals, arguments.idle_exit));
  try {
    server->close();
  } catch (const Error& error) {
    log_line(std::string("stopped, but not every block was saved: ") + error.what());
    return {"", ExitStatus::no};
  }
  log_line("stopped");
  return {};
}

}  // namespace tenure::cli
