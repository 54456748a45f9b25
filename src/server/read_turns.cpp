#include "server/read_turns.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <array>

#include "tenure/error.hpp"

namespace tenure::server {

ReadTurns::ReadTurns(const UninheritedFile& socket, const UninheritedFile& process)
    : socket_(socket), epoll_(::epoll_create1(EPOLL_CLOEXEC)), ended_(::eventfd(0, EFD_CLOEXEC)) {
  if (!epoll_ || !ended_ || !watch(EPOLL_CTL_ADD, socket) || !watch(EPOLL_CTL_ADD, ended_) ||
      (process && !watch(EPOLL_CTL_ADD, process))) {
    throw system_error(ErrorCode::io, "cannot watch a client's socket", errno);
  }
}

bool ReadTurns::wait() const noexcept {
  std::array<epoll_event, 3> events{};
  int count = 0;
  error_of([&] {
    count = ::epoll_wait(epoll_.descriptor(), events.data(), events.size(), -1);
    return count < 0;
  });
  return count == 1 && events[0].data.fd == socket_.descriptor();
}

void ReadTurns::pass_on() const noexcept {
  watch(EPOLL_CTL_MOD, socket_);
}

void ReadTurns::end() const noexcept {
  ::eventfd_write(ended_.descriptor(), 1);
}

bool ReadTurns::watch(int operation, const UninheritedFile& file) const noexcept {
  epoll_event event{};
  event.events = &file == &socket_ ? EPOLLIN | EPOLLONESHOT : EPOLLIN;
  event.data.fd = file.descriptor();
  return ::epoll_ctl(epoll_.descriptor(), operation, file.descriptor(), &event) == 0;
}

}  // namespace tenure::server
