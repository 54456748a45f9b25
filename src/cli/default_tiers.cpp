#include "cli/default_tiers.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "base/arithmetic.hpp"
#include "base/home.hpp"
#include "os/memory.hpp"
#include "tenure/spec.hpp"

namespace tenure::cli {
namespace {

namespace fs = std::filesystem;

Spec tier_spec(const std::string& name, std::size_t size) {
  Spec tier{.name = name};
  tier.set("size", std::to_string(std::max(size, MiB) / MiB) + "MiB");
  return tier;
}

std::size_t space_taken_by(const fs::path& folder) {
  std::size_t taken = 0;
  std::error_code missing;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder, missing)) {
    if (struct stat status{}; ::lstat(entry.path().c_str(), &status) == 0) {
      taken += static_cast<std::size_t>(status.st_blocks) * 512;
    }
  }
  return taken;
}

// What the tier has taken counts as free, so that it does not shrink at each start as it fills.
std::size_t default_disk_size(const std::string& dir) {
  fs::path existing = fs::absolute(dir);
  for (std::error_code hidden; !fs::exists(existing, hidden) && existing.has_relative_path();) {
    existing = existing.parent_path();
  }
  const fs::space_info space = fs::space(existing);
  return std::min({128 * GiB, space.capacity / 10, (space.available + space_taken_by(dir)) / 2});
}

}  // namespace

std::string resolve_default(const std::string& spec) {
  const Spec parsed = Spec::parse(spec);
  if (parsed.name != "default") {
    return spec;
  }
  const bool has_dir = parsed.options.size() == 1 && parsed.options.front().key == "dir";
  if (parsed.index || !parsed.arguments.empty() || (!parsed.options.empty() && !has_dir)) {
    throw Error(ErrorCode::invalid_configuration, "'default' takes only the key 'dir'");
  }
  Spec tiers{.name = "tiers",
             .arguments = {tier_spec("host", std::min(physical_memory() / 8, 64 * GiB))}};
  if (has_dir) {
    const std::string dir = expand_home(parsed.options.front().value);
    Spec& disk = tiers.arguments.emplace_back(tier_spec("disk", default_disk_size(dir)));
    disk.set("dir", dir);
    disk.set("shrink", "true");
  }
  return to_string(tiers);
}

}  // namespace tenure::cli
