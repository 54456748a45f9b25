// What `tenure kv` measured, for people and for programs. Each ends with a newline.
#pragma once

#include <string>

#include "replay/kv_replay.hpp"

namespace tenure::report {

inline const char* name_of(Eviction eviction) noexcept {
  return eviction == Eviction::lru ? "lru" : "adaptive";
}

std::string to_text(const replay::KvResult& result);
std::string to_json(const replay::KvResult& result);

}  // namespace tenure::report
