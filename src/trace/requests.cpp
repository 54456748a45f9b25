#include "trace/requests.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "trace/line_reader.hpp"

namespace tenure::trace {
namespace {

constexpr const char* request_form = R"(each line must be an object such as {"hash_ids": [0, 1]})";

nlohmann::json parse_request(std::string_view line, const LineReader& lines) {
  if (!strip(line).starts_with('{')) {
    lines.fail(fmt::format("this is not a Mooncake request trace: {}", request_form));
  }
  try {
    return nlohmann::json::parse(line);
  } catch (const nlohmann::json::parse_error& error) {
    if (error.byte > line.size()) {
      lines.fail(fmt::format("the JSON is cut short; {}", request_form));
    }
    lines.fail(fmt::format("the JSON is damaged at column {}", error.byte));
  } catch (const nlohmann::json::out_of_range&) {
    lines.fail("a number is too large");
  }
}

// A negative id is a 64-bit hash that was written with a sign.
void add_request(Requests& requests, const nlohmann::json& request, const LineReader& lines) {
  const auto ids = request.find("hash_ids");
  if (ids == request.end() || !ids->is_array()) {
    lines.fail(fmt::format("there is no list 'hash_ids'; {}", request_form));
  }
  const std::size_t start = requests.ids.size();
  for (const nlohmann::json& id : *ids) {
    if (!id.is_number_integer()) {
      lines.fail(fmt::format("item {} of 'hash_ids' is not a whole number of at most 64 bits",
                             requests.ids.size() - start + 1));
    }
    requests.ids.push_back(id.get<std::uint64_t>());
  }
  requests.ends.push_back(requests.ids.size());
}

}  // namespace

Requests read_requests(const std::string& path, const OnProgress& on_progress) {
  Input input(path, on_progress);
  LineReader lines(input, max_request_size);
  Requests requests;
  while (const std::optional<std::string_view> line = lines.next()) {
    if (!strip(*line).empty()) {
      add_request(requests, parse_request(*line, lines), lines);
    }
  }
  if (requests.size() == 0) {
    input.fail("it has no requests");
  }
  return requests;
}

}  // namespace tenure::trace
