#include <fmt/format.h>

#include "base/text.hpp"
#include "report/figures.hpp"
#include "report/plan_report.hpp"
#include "report/table.hpp"

namespace tenure::report {
namespace {

std::string describe_gap(std::size_t height, std::size_t lower_bound) {
  return fmt::format("{:.3f}%", 100 * gap_of(height, lower_bound));
}

std::string describe_status(const Planning& planning) {
  const std::string fits = planning.capacity ? "It fits. " : "";
  switch (planning.plan.status) {
    case PlanStatus::optimal:
      return fits + "This plan is optimal: none " +
             (planning.fixed_buffers != 0 ? "with the fixed offsets " : "") + "is lower.";
    case PlanStatus::found:
      return planning.capacity      ? "It fits."
             : planning.interrupted ? "Interrupted: this is the best plan so far."
                                    : "This is the best plan found; there may be a lower one.";
    case PlanStatus::not_found:
      return planning.interrupted
                 ? "Interrupted before a fit was found: this is the best plan so far."
                 : "None found in time that fits. There may be one: try a longer --time.";
    case PlanStatus::impossible:
      break;
  }
  return "Proved impossible: " + planning.plan.reason + ".";
}

std::string describe_fixed_offsets(const Planning& planning) {
  if (planning.fixed_buffers == 0) {
    return "";
  }
  const Plan& plan = planning.plan;
  const std::size_t peak = plan.peak_live_bytes;
  const std::string fixes = "The file fixes " + counted(planning.fixed_buffers, "offset");
  const bool keeps_from_fitting = !plan.fits() && peak <= planning.capacity;
  if (!planning.has_plan() || (gap_of(plan.height_bytes, peak) <= 0.02 && !keeps_from_fitting)) {
    return fixes + ", which --ignore-offsets would choose anew.\n";
  }
  return fmt::format(
      "{}, and this plan is {} ({}) above the peak of live bytes, {}.\n"
      "To choose them anew, which may save that much, add --ignore-offsets.\n",
      fixes, format_size(plan.height_bytes - peak), percent(plan.height_bytes - peak, peak),
      format_size(peak));
}

}  // namespace

std::string to_text(const Planning& planning) {
  const Plan& plan = planning.plan;
  std::vector<Row> rows;
  const auto add = [&](const char* label, std::size_t bytes) {
    rows.push_back({label, format_size(bytes), counted(bytes, "byte")});
  };
  if (planning.capacity) {
    add("capacity", *planning.capacity);
  }
  add("lower bound", plan.lower_bound_bytes);
  if (planning.has_plan()) {
    add(plan.fits() ? "height" : "best height", plan.height_bytes);
    rows.push_back({"gap", describe_gap(plan.height_bytes, plan.lower_bound_bytes),
                    counted(plan.height_bytes - plan.lower_bound_bytes, "byte")});
  }
  std::string text = fmt::format("{}: {}, {:.2f} s\n\n{}\n{}\n", printable(planning.file),
                                 counted(planning.buffers, "buffer"), planning.seconds,
                                 format_table(rows), describe_status(planning));
  text += describe_fixed_offsets(planning);
  if (planning.output) {
    text += "Verified, and written to " + printable(*planning.output) + ".\n";
  } else if (plan.fits()) {
    text += "Verified. To keep it, add --output FILE.\n";
  }
  return text;
}

std::string to_text(const PlanProgress& progress) {
  const std::string bound = "lower bound " + format_size(progress.lower_bound_bytes);
  return progress.height_bytes == 0
             ? bound
             : fmt::format("{}, best {}, gap {}", bound, format_size(progress.height_bytes),
                           describe_gap(progress.height_bytes, progress.lower_bound_bytes));
}

}  // namespace tenure::report
