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
  bool host_accessible = false;
  bool device_accessible = false;
};

// In the order of `Kind`.
constexpr auto kinds = std::to_array<KindFacts>({
    {"host", true},
    {"shm", true},
    {"pinned", true, true},
    {"cuda", false, true},
    {"unified", true, true},
    {"file", true},
    {"disk"},
    {"object"},
    {"remote"},
    {"null"},
    {"null-device"},
    {"sim"},
});

static_assert(kinds.size() == static_cast<std::size_t>(Kind::sim) + 1);

const KindFacts& facts(Kind kind) noexcept {
  return kinds[static_cast<std::size_t>(kind)];
}

Kind parse_kind(std::string_view text) {
  std::string name = to_lower(strip(text));
  name = name == "cpu" ? "host" : name == "gpu" ? "cuda" : name;
  std::vector<std::string_view> names;
  for (const KindFacts& kind : kinds) {
    if (kind.name == name) {
      return static_cast<Kind>(names.size());
    }
    names.push_back(kind.name);
  }
  throw Error(ErrorCode::invalid_argument,
              "unknown place " + quote(text) + "; " + suggest(name, names));
}

}  // namespace

Place Place::parse(std::string_view text) {
  const std::size_t colon = text.find(':');
  Place place{parse_kind(text.substr(0, colon))};
  if (colon != std::string_view::npos) {
    const std::string_view digits = strip(text.substr(colon + 1));
    const char* end = digits.data() + digits.size();
    const auto result = std::from_chars(digits.data(), end, place.index);
    if (result.ec != std::errc{} || result.ptr != end || place.index < 0 ||
        (place.index != 0 && !place.device_accessible())) {
      throw Error(ErrorCode::invalid_argument, "the place " + quote(text) + " has a bad index");
    }
  }
  return place;
}

bool Place::host_accessible() const noexcept {
  return facts(kind).host_accessible;
}

bool Place::device_accessible() const noexcept {
  return facts(kind).device_accessible;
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
  const bool indexed = place.kind == Kind::cuda || place.kind == Kind::unified || place.index != 0;
  return std::string(facts(place.kind).name) + (indexed ? ":" + std::to_string(place.index) : "");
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
