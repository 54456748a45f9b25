// Text in columns: the first aligned left, the others right.
#pragma once

#include <string>
#include <vector>

namespace tenure::report {

using Row = std::vector<std::string>;

std::string format_table(const std::vector<Row>& rows);

}  // namespace tenure::report
