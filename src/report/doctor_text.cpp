#include <fmt/format.h>

#include "base/text.hpp"
#include "report/doctor_report.hpp"

namespace tenure::report {

std::string to_text(const std::vector<doctor::Finding>& findings) {
  std::string text;
  for (const doctor::Finding& finding : findings) {
    text += fmt::format("{:<11}{:<12}{}\n", finding.backend,
                        finding.usable ? "usable" : "not usable", printable(finding.detail));
  }
  return text;
}

}  // namespace tenure::report
