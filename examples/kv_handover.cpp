// A prefill process hands one KV-cache block to a decode process, through shared memory.
//
// Only the metadata and a descriptor go through the pipe. The decoder reads the block by itself,
// and its notification tells the owner that the block may be reused. Between machines, give both
// agents `.interfaces = {"eth0"}`.
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <iostream>

#include <tenure/tenure.hpp>

namespace {

// Keys and values of 16 tokens: 32 layers, 8 heads of 128 half-precision numbers.
constexpr std::size_t block_size = std::size_t{2} * 16 * 32 * 8 * 128 * 2;
constexpr int marker = 42;

void put(std::FILE* pipe, const std::string& bytes) {
  const std::size_t size = bytes.size();
  std::fwrite(&size, sizeof size, 1, pipe);
  std::fwrite(bytes.data(), 1, size, pipe);
  std::fflush(pipe);
}

std::string get(std::FILE* pipe) {
  std::size_t size = 0;
  std::string bytes(std::fread(&size, sizeof size, 1, pipe) == 1 ? size : 0, 0);
  bytes.resize(std::fread(bytes.data(), 1, bytes.size(), pipe));
  return bytes;
}

bool prefill(std::FILE* pipe, pid_t decoder) {
  tenure::TransferAgent agent("prefill");
  const tenure::Arena cache(tenure::host_source(), 8 * block_size);
  cache.storage().register_with(agent);
  const tenure::ArenaBuffer block = cache.allocate(block_size);
  tenure::fill(block, marker);

  tenure::Descriptor descriptor = block.descriptor();
  descriptor.notification = "request 7";
  put(pipe, agent.metadata());
  put(pipe, descriptor.serialize());

  const auto taken = agent.next_notification(std::chrono::seconds(60));
  if (taken) {
    std::cout << "prefill: got " << *taken << ", so the block is free again\n";
  }
  int status = -1;
  return ::waitpid(decoder, &status, 0) == decoder && status == 0 && taken;
}

bool decode(std::FILE* pipe) {
  tenure::TransferAgent agent("decode");
  agent.add_peer(get(pipe));
  const auto descriptor = tenure::Descriptor::deserialize(get(pipe));

  const tenure::Storage block = tenure::host_source()->allocate(descriptor.size);
  const tenure::Transfer transfer = agent.read(block, descriptor);
  transfer.wait();  // other work could come before this
  std::cout << "decode: read " << descriptor << '\n';
  return std::memcmp(block.host_pointer(), std::string(block_size, marker).data(), block_size) == 0;
}

}  // namespace

int main() try {
  std::array<int, 2> ends{};
  const pid_t decoder = ::pipe(ends.data()) == 0 ? ::fork() : -1;  // before any agent is made
  if (decoder < 0) {
    std::perror("kv_handover");
    return 1;
  }
  ::close(ends[decoder == 0 ? 1 : 0]);
  const bool worked =
      decoder == 0 ? decode(::fdopen(ends[0], "r")) : prefill(::fdopen(ends[1], "w"), decoder);
  return worked ? 0 : 1;
} catch (const tenure::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
