#include "tenure/place.hpp"

#include <array>
#include <ostream>

#include "base/arithmetic.hpp"
#include "base/text.hpp"
#include "tenure/error.hpp"

namespace tenure {
namespace {

struct KindFacts {
  std::string_view name;
  bool host_accessible;
};

// In the order of `Kind`.
constexpr std::array<KindFacts, 3> kinds{{
    {"host", true},
    {"shm", true},
    {"sim", false},
}};

const KindFacts& facts(Kind kind) noexcept {
  return kinds[static_cast<std::size_t>(kind)];
}

}  // namespace

Place Place::parse(std::string_view text) {
  std::string name = to_lower(strip(text));
  if (name == "cpu") {
    name = "host";
  }
  std::vector<std::string_view> names;
  for (const KindFacts& kind : kinds) {
    if (kind.name == name) {
      return {static_cast<Kind>(names.size())};
    }
    names.push_back(kind.name);
  }
  throw Error(ErrorCode::invalid_argument,
              "unknown place " + quote(text) + "; " + suggest(name, names));
}

bool Place::host_accessible() const noexcept {
  return facts(kind).host_accessible;
}

void* Region::host_pointer() const {
  if (!place.host_accessible()) {
    throw Error(ErrorCode::not_accessible, "the host cannot address " + to_string(*this));
  }
  return reinterpret_cast<void*>(address);
}

Region Region::subregion(std::size_t offset, std::size_t length) const {
  if (!within(offset, length, size)) {
    throw Error(ErrorCode::out_of_bounds, std::to_string(length) + " bytes at offset " +
                                              std::to_string(offset) + " lie outside " +
                                              to_string(*this));
  }
  return {place, address + offset, length};
}

std::string to_string(Place place) {
  return std::string(facts(place.kind).name);
}

std::string to_string(const Region& region) {
  return std::to_string(region.size) + " bytes at " + to_hex(region.address) + " on " +
         to_string(region.place);
}

std::ostream& operator<<(std::ostream& out, Place place) {
  return out << to_string(place);
}

std::ostream& operator<<(std::ostream& out, const Region& region) {
  return out << to_string(region);
}

}  // namespace tenure
