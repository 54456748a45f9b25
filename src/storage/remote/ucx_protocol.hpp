// What agents on UCX say to each other.
//
// UCX's own put and get check no key on TCP or shared memory, and cannot be called off. So the
// owner's thread checks every chunk against its grants, and a process's memory is written only by
// a receive that its own thread has started. UCX still moves large chunks without copies.
//
//   connecting   caller: hello, to the address in the metadata    owner: welcome
//   reading      caller: read        owner: the bytes; done, once they have been taken
//   writing      caller: write       owner: ready      caller: the bytes      owner: done
//   notifying    caller: notify      owner: done
//
// The owner may answer `refused` in the place of any of its messages. Each side has a mailbox for
// this connection alone, so that it can give one peer up and keep the others.
#pragma once

#include <string>
#include <string_view>

#include "storage/remote/engine.hpp"
#include "storage/remote/ucx_module.hpp"

namespace tenure::remote::ucx {

enum Type : std::uint32_t {
  hello,
  welcome,
  read,
  write,
  ready,
  notify,
  ping,
  done,
  refused,
  bye,
  lend,  // ucx_lending.hpp has these four
  taken,
  declined,
  forget,
};

inline constexpr std::size_t largest_chunk = 4 * MiB;

// An agent's metadata, and the text of a hello.
struct Card {
  std::string serialize() const;

  // Throws `invalid_argument` for anything but one whole card.
  static Card deserialize(std::string_view bytes);

  std::string name;
  std::uint64_t identity = 0;  // tells it from its replacement
  std::string ucx_version;
  std::string machine;          // equal for those who can share memory
  std::string shared_address;   // empty if it has no shared memory
  std::string network_address;  // empty if it has no interface
};

std::string this_machine();

inline void watch_mailbox(Mailbox& mailbox, Watch& watch) {
  if (const int descriptor = mailbox.arm(); descriptor >= 0) {
    watch.descriptors.push_back({descriptor, POLLIN, 0});
  } else {
    // It says so too while a stopped peer's queue is full, which must not keep a core busy.
    watch.wake_by(Clock::now() + std::chrono::microseconds(20));
  }
}

}  // namespace tenure::remote::ucx
