// Reads the options of one spec as typed values, having refused all that its name does not take.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tenure/spec.hpp"

namespace tenure {

// "on", "true", "yes" or "1", and their opposites, in any letter case.
std::optional<bool> parse_flag(std::string_view text);

// Its value, with the home folder in place of a leading `~` if the key is that of a path.
std::string text_of(const Spec::Option& option);

class Fields {
 public:
  struct Shape {
    std::vector<std::string_view> keys{};
    std::size_t max_arguments = 0;
    bool indexed = false;
  };

  Fields(const Spec& spec, const Shape& shape);

  std::optional<std::size_t> size(std::string_view key) const;
  std::optional<int> number(std::string_view key) const;
  std::optional<bool> flag(std::string_view key) const;

  // Refuses the spec if the key is missing.
  std::string text(std::string_view key) const;
  std::string text_or(std::string_view key, const std::string& usual) const;

 private:
  const Spec::Option* find(std::string_view key) const;

  const Spec& spec_;
};

}  // namespace tenure
