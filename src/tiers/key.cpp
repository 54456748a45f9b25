#include "tenure/tiers/key.hpp"

#include <ostream>

#include "tiers/digest.hpp"

namespace tenure {

Namespace::Namespace(const NamespaceOptions& options) noexcept {
  Digest digest;
  digest.add(options.model);
  digest.add(options.dtype);
  digest.add(options.adapter);
  digest.add(options.rank);
  if (!options.engine.empty()) {  // without one, it is the digest that version 1 stored
    digest.add(options.engine);
  }
  digest_ = digest.value();
}

std::string to_string(Key key) {
  std::string text;
  for (const std::uint64_t half : {key.high, key.low}) {
    for (int shift = 60; shift >= 0; shift -= 4) {
      text += "0123456789abcdef"[half >> shift & 15];
    }
  }
  return text;
}

std::ostream& operator<<(std::ostream& out, Key key) {
  return out << to_string(key);
}

std::ostream& operator<<(std::ostream& out, const Namespace& space) {
  return out << "namespace " << space.digest();
}

}  // namespace tenure
