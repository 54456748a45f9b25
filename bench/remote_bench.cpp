// Prints the MiB/s of 1 MiB transfers between two processes. bench/remote.py runs it.
//
// usage: tenure_remote_bench shm|tcp SOURCE read|write OUTSTANDING COUNT
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstring>
#include <iostream>
#include <vector>

#include "tenure/tenure.hpp"

namespace {

using namespace tenure;

std::string receive(int socket) {
  std::string bytes(64 * KiB, 0);
  bytes.resize(std::max<ssize_t>(::recv(socket, bytes.data(), bytes.size(), 0), 0));
  return bytes;
}

bool is_all(const Storage& memory, char value) {
  return std::memcmp(memory.host_pointer(), std::string(MiB, value).data(), MiB) == 0;
}

// As in ucx_perftest, every transfer is between the same two buffers.
double measure(TransferAgent& agent, const Storage& near, const Descriptor& far, bool reads,
               std::size_t outstanding, std::size_t count) {
  std::vector<Transfer> window(outstanding);
  const auto start = std::chrono::steady_clock::now();
  for (std::size_t i = 0; i < count + outstanding; ++i) {
    window[i % outstanding].wait();
    if (i < count) {
      window[i % outstanding] = reads ? agent.read(near, far) : agent.write(far, near);
    }
  }
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  return static_cast<double>(count) / time.count();
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const AgentOptions options = arguments.at(0) == "tcp"
                                   ? AgentOptions{.interfaces = {"lo"}, .shared_memory = false}
                                   : AgentOptions{};
  const bool reads = arguments.at(2) == "read";
  std::array<int, 2> ends{};
  const pid_t child = ::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) == 0 ? ::fork() : -1;
  const bool owns = child == 0;
  const int line = ends[owns ? 0 : 1];
  ::close(ends[owns ? 1 : 0]);

  TransferAgent agent(owns ? "owner" : "peer", options);
  const Storage memory = open_source(arguments.at(1))->allocate(MiB);
  memory.register_with(agent);
  fill(memory, owns ? 'o' : 'p');
  if (owns) {
    for (const std::string& bytes : {agent.metadata(), memory.descriptor().serialize()}) {
      ::send(line, bytes.data(), bytes.size(), 0);
    }
    receive(line);
    return is_all(memory, reads ? 'o' : 'p') ? 0 : 1;
  }
  agent.add_peer(receive(line));
  const Descriptor far = Descriptor::deserialize(receive(line));
  const std::size_t outstanding = std::stoul(arguments.at(3));
  measure(agent, memory, far, reads, outstanding, 20);
  std::cout << measure(agent, memory, far, reads, outstanding, std::stoul(arguments.at(4))) << '\n';
  ::close(line);
  int status = -1;
  ::waitpid(child, &status, 0);
  return status == 0 && is_all(memory, reads ? 'o' : 'p') ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "tenure_remote_bench: " << error.what() << '\n';
  return 2;
}
