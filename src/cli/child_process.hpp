// Runs a program so that its caller can hardly tell that this process stands between them.
//
// The program keeps the process group, the terminal, the descriptors and the ignored signals. A
// signal sent to this process alone is passed on, one that reaches the program anyway is not sent a
// second time, and killing this process kills the program. For a process with one thread.
#pragma once

#include <functional>
#include <span>

namespace tenure::cli {

// `command` is the end of main's arguments. Returns the status as `waitpid` gives it, with the
// signals that it passes on still blocked. Throws if the program cannot be started.
int run_child(std::span<char*> command);

// Calls it in a forked copy of this process, and throws the message of what it throws there.
void run_apart(const std::function<void()>& action);

// Exits with that status, or dies of that signal.
[[noreturn]] void end_as(int status);

}  // namespace tenure::cli
