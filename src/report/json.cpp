// Every report as JSON. The library is slow to compile, so no other file includes it.
#include <nlohmann/json.hpp>

#include "report/doctor_report.hpp"
#include "report/replay_report.hpp"
#include "trace/peak.hpp"

namespace tenure::report {
namespace {

using Json = nlohmann::ordered_json;

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json(nullptr);
}

// A file name need not be UTF-8.
std::string dump(const Json& root) {
  return root.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

Json describe(const replay::Result& result) {
  const std::optional<replay::Warmth>& warmth = result.warmth;
  return {
      {"allocator", result.allocator},
      {"fits", result.fits()},
      {"peak_reserved_bytes", result.peak_reserved_bytes},
      {"min_capacity_bytes", or_null(result.min_capacity_bytes)},
      {"driver_calls", result.driver_calls},
      {"warm_up_driver_calls", warmth ? Json(warmth->warm_up_calls) : Json()},
      {"warm_up_driver_seconds",
       warmth ? Json(std::chrono::duration<double>(warmth->warm_up_time).count()) : Json()},
      {"warm_driver_calls", warmth ? Json(warmth->warm_calls) : Json()},
      {"nanoseconds_per_operation", warmth ? Json(warmth->nanoseconds_per_operation) : Json()},
      {"simulated", result.simulated},
      {"contents_checked", result.contents_checked},
      {"failure", result.refusal ? Json{{"event", result.refusal->event + 1},
                                        {"reason", result.refusal->reason}}
                                 : Json()},
  };
}

Json describe(const std::vector<trace::Share>& shares, const char* key) {
  Json list = Json::array();
  for (const trace::Share& share : shares) {
    list.push_back({{key, share.name}, {"blocks", share.blocks}, {"bytes", share.bytes}});
  }
  return list;
}

}  // namespace

std::string to_json(const Comparison& comparison) {
  const trace::Trace& trace = comparison.trace;
  Json results = Json::array();
  for (const replay::Result& result : comparison.results) {
    results.push_back(describe(result));
  }
  const Json root{
      {"trace",
       {{"file", comparison.file},
        {"format", trace.format},
        {"device", trace.device},
        {"other_devices", trace.other_devices},
        {"events", trace.events.size()},
        {"allocations", trace.sizes.size()},
        {"live_at_start", trace.live_at_start},
        {"peak_live_bytes", trace.peak_live_bytes},
        {"recorded_peak_reserved_bytes", or_null(trace.recorded_peak_reserved_bytes)},
        {"finished", trace.finished},
        {"refused_requests", trace.refused_requests},
        {"largest_refused_bytes", trace.largest_refused_bytes},
        {"peak_by_tag", describe(shares_of_peak(trace, &trace::Origin::tag), "tag")},
        {"peak_by_site", describe(shares_of_peak(trace, &trace::Origin::site), "site")}}},
      {"passes", comparison.options.passes},
      {"capacity_bytes", or_null(comparison.options.capacity)},
      {"results", results},
  };
  return dump(root);
}

std::string to_json(const std::vector<doctor::Finding>& findings) {
  Json backends = Json::array();
  for (const doctor::Finding& finding : findings) {
    backends.push_back(
        {{"name", finding.backend}, {"usable", finding.usable}, {"detail", finding.detail}});
  }
  return dump({{"backends", backends}});
}

}  // namespace tenure::report
