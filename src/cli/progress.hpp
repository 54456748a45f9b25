// One line on standard error that says how far a long piece of work is.
//
// It appears only on a terminal, and only once the work has taken half a second. It is redrawn ten
// times a second at most, and erased when the object goes, so results and errors start on a clean
// line. Not thread-safe. An update that draws nothing costs one reading of the clock at most.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace tenure::cli {

class Progress {
 public:
  enum class Unit { items, bytes };

  explicit Progress(std::string_view label, Unit unit = Unit::items);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // "label: 37% of 1.2 GiB". With a total of 0, which stands for unknown, "label: 450 MiB".
  void update(std::uint64_t done, std::uint64_t total = 0);

  // "label: text", for work that has no count.
  void update(std::string_view text);

  // For the layers below, which know no terminal. It must not outlive this object.
  std::function<void(std::uint64_t done, std::uint64_t total)> callback();

 private:
  bool due() const;
  void draw(std::string_view text);

  std::string label_;
  Unit unit_;
  bool on_terminal_;
  bool drawn_ = false;
  std::chrono::steady_clock::time_point next_;
};

}  // namespace tenure::cli
