#include "verdict/lives.hpp"

namespace tenure::verdict {

std::vector<Life> lives_of(const trace::Trace& trace, const Steps& steps) {
  struct Birth {
    std::size_t life = unlimited;
    std::size_t position = 0;
  };
  std::vector<Life> lives;
  std::vector<Birth> births(trace.sizes.size());
  for (std::size_t step = 0; step + 1 < steps.size(); ++step) {
    for (std::size_t position = steps[step]; position < steps[step + 1]; ++position) {
      const trace::Event& event = trace.events[position];
      Birth& birth = births[event.block];
      if (event.action == trace::Event::Action::free && birth.life != unlimited) {
        lives[birth.life].died = step;
        lives[birth.life].brief = 2 * (position - birth.position) < steps[step + 1] - steps[step];
      } else if (event.action == trace::Event::Action::allocate &&
                 !trace.is_mapped(trace.origin_of(event.block))) {
        birth = {lives.size(), position};
        lives.push_back({event.block, trace.sizes[event.block], step});
      }
    }
  }
  return lives;
}

}  // namespace tenure::verdict
