// The interface of libtenure_ucx.so, which holds UCX so that libtenure need not link it. It only
// carries messages; ucx_protocol.hpp says what they mean.
//
// Everything that one `open` leads to is for that thread alone. Failures are `Error`s.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// The module's one symbol, a `Module`. Its number changes whenever this file does.
#define TENURE_UCX_SYMBOL "tenure_ucx_1"

namespace tenure::remote::ucx {

struct Header {
  std::uint32_t type = 0;
  std::uint32_t code = 0;
  std::uint64_t id = 0;
  std::uint64_t generation = 0;
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
};

struct Event {
  enum class What : std::uint8_t {
    message,  // with its `text`
    offer,    // of `size` bytes, which stay where they are until `accept`
    moved,    // the bytes of the `offer` or `accept` with this header are no longer in use
    broken,   // the connection is lost, and `text` says why
  };

  What what = What::message;
  Header header{};
  std::string text{};
  void* offered = nullptr;
  std::size_t size = 0;
};

// A UCX worker with at most one endpoint. Once it is destroyed, UCX touches none of the bytes that
// it was given, which no way of cancelling a single request promises.
class Mailbox {
 public:
  virtual ~Mailbox() = default;

  virtual std::string address() = 0;

  // Replaces any earlier endpoint.
  virtual void connect(const std::string& address) = 0;

  // A failure of these comes as an event.
  virtual void send(const Header& header, std::string_view text = {}) = 0;
  virtual void offer(const Header& header, std::span<const std::byte> bytes) = 0;
  virtual void accept(const Event& offer, std::span<std::byte> to) = 0;

  // Whether anything happened, even if that gave no event. With a `moved` come all messages that
  // had arrived when the last byte did. An offer is accepted before the next call, or never.
  virtual bool progress(std::vector<Event>& events) = 0;

  // A descriptor that becomes readable when there is something to do; -1 if there is already.
  virtual int arm() = 0;
};

// A UCX context. It must outlive what it makes.
class Network {
 public:
  virtual ~Network() = default;

  virtual std::unique_ptr<Mailbox> make_mailbox() = 0;

  // Registers memory with RDMA cards while the result lives, to spare each transfer doing so.
  virtual std::shared_ptr<void> prepare(std::span<const std::byte> bytes) = 0;
};

struct Module {
  std::string (*version)();  // such as "1.13"

  // On those interfaces, with commas between them; with none, on shared memory.
  std::unique_ptr<Network> (*open)(const std::string& interfaces);
};

}  // namespace tenure::remote::ucx
