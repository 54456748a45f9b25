// The complete search: a plan of a given height, or the proof that there is none.
//
// It picks a section at the bottom of a valley, and tries each item that could start there, and
// last that none does. So whatever it rules out, it has ruled out for every completion of the items
// placed so far, and an item that could move into a spot that was ruled out needs no trying. After
// a conflict it jumps back over the choices in sections that played no part. Not thread-safe.
#pragma once

#include <utility>
#include <vector>

#include "plan/effort.hpp"
#include "plan/preferences.hpp"
#include "plan/skyline.hpp"

namespace tenure::plan {

class Search {
 public:
  enum class Result { found, impossible, gave_up };

  // A step costs about as much as there are items, and taking it back needs memory.
  static bool suits(const Part& part) noexcept {
    return part.items.size() <= 2000 && part.area <= 300'000;
  }

  Search(const Part& part, std::uint64_t seed);

  // One attempt with new preferences, of at most `patience` steps for each item.
  Result run(std::size_t height_bytes, std::uint64_t patience, Effort& effort);

  const Offsets& offsets() const noexcept { return offsets_; }

 private:
  static constexpr Index no_zone = std::numeric_limits<Index>::max();

  // Sections whose remaining items reach no others.
  struct Zone {
    Sections sections;
    Units ceiling = 0;
    Index next = no_zone;  // in `later_zones_`
  };

  struct Choice {
    Zone zone;
    std::size_t mark = 0;
    std::size_t later_zones = 0;
    Sections changed;  // by the option that is being tried
    Sections cause;    // of the options being these, and of the failure of those tried
    std::size_t first_option = 0;
    std::size_t next_option = 0;  // in `options_`; one past the last stands for none of them
    std::size_t end_option = 0;
    Index section = 0;
  };

  struct Spot {
    double order = std::numeric_limits<double>::infinity();
    Index section = 0;
    Sections valley;
  };

  bool begin(std::size_t height_bytes);
  bool narrow_zone();
  bool step();
  bool hang_from_ceiling();
  bool leave_closed(Sections valley, Level wall);
  void count_in(Sections valley);
  std::optional<bool> examine(Sections valley, Level wall, Spot& best);
  bool branch(const Spot& spot);
  bool try_next_option();
  bool backtrack();

  Choice& push_choice(Sections changed, Sections cause);
  Sections with_walls(Sections valley) const noexcept;
  bool survives(bool fits);
  bool fail(Index section, Sections valley);

  const Part& part_;
  Skyline skyline_;
  Preferences preferences_;
  Offsets offsets_;
  bool interchangeable_ = false;  // items that lie one on the other may change places
  Zone zone_;
  std::vector<Zone> later_zones_;
  std::vector<Choice> choices_;
  std::vector<std::pair<float, Index>> options_;  // items, with their merit
  std::vector<std::uint64_t> candidates_;         // by section, as differences
  std::vector<Units> inside_;                     // likewise: the sizes that lie within a valley
  Sections cause_;                                // of the latest failure
};

}  // namespace tenure::plan
