// One program holds every fuzz target, so that the library is linked once.
#pragma once

#include <string>
#include <string_view>

namespace tenure::test {

// A target is a static object of this type. It fails by a crash, an exception that leaves it, or
// any failed assertion of GoogleTest's or of the stand-in driver's.
struct FuzzTarget {
  FuzzTarget(const char* name, void (*run)(std::string_view input));
};

// Fails the target, and names the promise, unless it holds.
void require(bool holds, const char* promise);

// A folder that is empty again at each call. It is the only place where a target may write.
std::string fresh_scratch_folder();

}  // namespace tenure::test
