#include "storage/remote/ucx_protocol.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <fstream>

#include "base/binary.hpp"
#include "storage/remote/checksum.hpp"

namespace tenure::remote::ucx {
namespace {

constexpr std::string_view card_magic = "TNRA";
constexpr std::uint64_t card_version = 1;  // of the protocol too

}  // namespace

std::string Card::serialize() const {
  std::string bytes(card_magic);
  append_field(bytes, card_version, 2);
  append_field(bytes, identity, 8);
  for (const auto* text : {&name, &ucx_version, &machine, &shared_address, &network_address}) {
    append_field(bytes, *text);
  }
  append_field(bytes, fnv1a(bytes), 8);
  return bytes;
}

Card Card::deserialize(std::string_view bytes) {
  FieldReader reader(bytes, "metadata");
  reader.require(reader.take(card_magic.size()) == card_magic,
                 "it is not that of a Tenure agent on UCX; a NIXL agent needs the engine nixl");
  const std::uint64_t found = reader.number(2);
  reader.require(found == card_version, "its version is " + std::to_string(found) + ", not 1");
  Card card;
  card.identity = reader.number(8);
  for (auto* text : {&card.name, &card.ucx_version, &card.machine, &card.shared_address,
                     &card.network_address}) {
    *text = reader.text();
  }
  const std::uint64_t sum = reader.number(8);
  reader.require(reader.at_end(), "there are bytes after its end");
  reader.require(sum == fnv1a(bytes.substr(0, bytes.size() - 8)), "it is damaged");
  return card;
}

// UCX wakes a sleeping peer through a socket of the network namespace, so that must be shared too.
std::string this_machine() {
  std::string machine;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> machine;
  for (const std::string kind : {"net", "ipc", "pid", "user"}) {
    struct stat status {};
    ::stat(("/proc/thread-self/ns/" + kind).c_str(), &status);
    machine += " " + std::to_string(status.st_ino);
  }
  return machine + " " + std::to_string(::geteuid());
}

}  // namespace tenure::remote::ucx
