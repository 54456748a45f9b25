// What `tenure doctor` found, for people and for programs. Each ends with a newline.
#pragma once

#include <string>
#include <vector>

#include "doctor/doctor.hpp"

namespace tenure::report {

std::string to_text(const std::vector<doctor::Finding>& findings);
std::string to_json(const std::vector<doctor::Finding>& findings);

}  // namespace tenure::report
