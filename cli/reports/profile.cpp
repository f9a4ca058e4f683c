#include "cli/reports/profile.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include <fmt/core.h>

#include "cli/reports/json.h"
#include "cli/terminal/terminal.h"
#include "runtime/program/inspect.h"
#include "runtime/program/parts.h"
#include "runtime/support/escape.h"
#include "runtime/support/limits.h"

namespace heddle::cli {
namespace {

std::string some_nodes(const std::vector<std::string>& nodes) {
  constexpr size_t kWidth = 60;
  std::string text;
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (i > 0 && text.size() + nodes[i].size() > kWidth) return fmt::format("{} and {} more", text, nodes.size() - i);
    text += (i > 0 ? ", " : "") + printable(nodes[i]);
  }
  return text;
}

// What the emulator counted, a row for each kernel that moved anything.
std::string counts_table(const Profile& profile) {
  std::vector<std::vector<std::string>> cells = {
      {"kernel", "read", "written", "16-byte", "TMA", "sectors", "bank conflicts", "tensor MFLOP"}};
  for (const ProfileRow& row : profile) {
    const MemoryCounts counts = row.counts.value_or(MemoryCounts());
    const int64_t total = counts.global_bytes_read + counts.global_bytes_written;
    if (total == 0) continue;
    const auto share = [&](int64_t bytes) { return fmt::format("{:.1f}%", 100.0 * bytes / total); };
    cells.push_back({printable(row.kernel), format_size(counts.global_bytes_read),
                     format_size(counts.global_bytes_written), share(counts.global_bytes_by_width.back()),
                     share(counts.global_bytes_by_tma), std::to_string(counts.global_sectors),
                     std::to_string(counts.bank_conflicts), fmt::format("{:.2f}", counts.tensor_core_flops / 1e6)});
  }
  return cells.size() == 1 ? "" : "\n" + table(cells, "lrrrrrrr");
}

void add_counts(JsonReport& report, const std::optional<MemoryCounts>& counts) {
  if (!counts) return;
  JsonReport widths;
  for (const int64_t bytes : counts->global_bytes_by_width) widths.emplace(std::to_string(1 << widths.size()), bytes);
  report.update({{"global_bytes_read", counts->global_bytes_read},
                 {"global_bytes_written", counts->global_bytes_written},
                 {"global_bytes_by_width", widths},
                 {"global_bytes_by_tma", counts->global_bytes_by_tma},
                 {"global_sectors", counts->global_sectors},
                 {"bank_conflicts", counts->bank_conflicts},
                 {"tensor_core_flops", counts->tensor_core_flops}});
}

// In the order of their spans.
struct Timed {
  const Program& program;
  const Instruction& instruction;
  size_t device;
};

std::vector<Timed> timed_instructions(const Program& whole) {
  std::vector<Timed> all;
  for (size_t device = 0; const Program* program : device_programs(whole)) {
    for (const Instruction& instruction : program->step) all.push_back({*program, instruction, device});
    ++device;
  }
  return all;
}

// An instruction's last span, with its median time. Nothing if it never ran.
std::optional<Span> typical_span(const SpansOfRuns& runs, size_t instruction) {
  std::optional<Span> last;
  std::vector<double> times;
  for (const std::vector<Span>& run : runs) {
    if (!run[instruction].ran) continue;
    last = run[instruction];
    times.push_back(last->duration_ms);
  }
  if (last) last->duration_ms = median(std::move(times));
  return last;
}

}  // namespace

std::string slow_path_line(const KernelChoice& choice) {
  if (choice.why_no_tensor_cores.empty()) return "";
  return fmt::format("{} ({}) runs as {}, without tensor cores: {}\n", choice.kernel, some_nodes(choice.nodes),
                     choice.config, choice.why_no_tensor_cores);
}

std::string stats_json(const Session& session) {
  int64_t arena_bytes = 0;
  for (const Program* program : device_programs(session.program()))
    arena_bytes = std::max(arena_bytes, program->arena_bytes);
  std::set<std::pair<std::string_view, std::string_view>> kernels;
  for (const Program* program : device_programs(session.program())) {
    SizeValues sizes(*program);
    sizes.take(session.sizes());
    for (const Instruction& instruction : program->step) {
      const auto* launch = std::get_if<Launch>(&instruction.action);
      if (launch && sizes.holds(launch->condition))
        kernels.emplace(program->kernels[launch->kernel].entry, program->kernels[launch->kernel].code);
    }
  }
  JsonReport report = {{"launches", session.tally().launches},
                       {"kernels", kernels.size()},
                       {"arena_bytes", arena_bytes},
                       {"replayed_steps", session.tally().replayed_steps}};
  const auto transfers = count_transfers(session.program());
  using enum Transfer::Kind;
  for (const Transfer::Kind kind : {AllReduce, AllGather, ReduceScatter, AllToAll})
    report["collectives"][std::string(name_of(kind))] = transfers[static_cast<size_t>(kind)];
  add_counts(report, session.memory_counts());
  return json_line(report);
}

Profile make_profile(const Program& program, std::span<const SpansOfRuns> steps,
                     std::span<const KernelChoice> choices) {
  std::map<std::string, ProfileRow> rows;
  std::set<std::pair<std::string, std::string_view>> listed;  // Several devices may run one node.
  const std::vector<Timed> timed = timed_instructions(program);
  for (size_t i = 0; i < timed.size(); ++i) {
    const Instruction& instruction = timed[i].instruction;
    const std::string name = name_of(timed[i].program, instruction);
    for (const SpansOfRuns& runs : steps) {
      const std::optional<Span> span = typical_span(runs, i);
      if (!span) continue;
      ProfileRow& row = rows.try_emplace(name, ProfileRow{name}).first->second;
      ++row.launches;
      row.milliseconds += span->duration_ms;
      row.bytes += span->bytes;
      row.flops += span->flops;
      for (const std::string& node : instruction.nodes) {
        if (listed.emplace(name, node).second) row.nodes.push_back(node);
      }
      if (span->counts) row.counts = row.counts.value_or(MemoryCounts()) += *span->counts;
    }
  }
  for (const KernelChoice& choice : choices) {
    if (const auto row = rows.find(choice.kernel); row != rows.end()) row->second.choice = choice;
  }
  Profile profile;
  for (auto& [name, row] : rows) profile.push_back(std::move(row));
  std::ranges::sort(profile, std::greater(),
                    [](const ProfileRow& row) { return std::tie(row.milliseconds, row.kernel); });
  return profile;
}

ScopeTimes times_by_scope(const Program& program, std::span<const SpansOfRuns> steps) {
  ScopeTimes times;
  for (size_t i = 0; const Timed& timed : timed_instructions(program)) {
    for (const SpansOfRuns& runs : steps) {
      if (const std::optional<Span> span = typical_span(runs, i))
        add_time(times, timed.instruction.scope, span->duration_ms);
    }
    ++i;
  }
  return times;
}

std::string profile_table(const Profile& profile) {
  constexpr double kTick = 1e-6;  // The clock's, in milliseconds.
  double total = kTick;
  for (const ProfileRow& row : profile) total += row.milliseconds;
  std::vector<std::vector<std::string>> cells = {
      {"kernel", "launches", "ms", "share", "bytes", "GB/s", "MFLOP", "GFLOP/s", "config", "nodes"}};
  std::string slow_paths;
  for (const auto& [kernel, launches, milliseconds, bytes, flops, nodes, counts, choice] : profile) {
    const auto rate = [&](int64_t count) { return fmt::format("{:.1f}", count / std::max(milliseconds, kTick) / 1e6); };
    cells.push_back({printable(kernel), std::to_string(launches), fmt::format("{:.3f}", milliseconds),
                     fmt::format("{:.1f}%", 100 * milliseconds / total), format_size(bytes), rate(bytes),
                     fmt::format("{:.2f}", flops / 1e6), rate(flops), choice ? choice->config : "-",
                     some_nodes(nodes)});
    if (choice) slow_paths += slow_path_line(*choice);
  }
  return table(cells, "lrrrrrrrll") + (slow_paths.empty() ? "" : "\n" + slow_paths) + counts_table(profile);
}

JsonReport profile_json(const Profile& profile) {
  JsonReport rows = JsonReport::array();
  for (const auto& [kernel, launches, milliseconds, bytes, flops, nodes, counts, choice] : profile) {
    JsonReport row = {{"kernel", kernel}, {"launches", launches}, {"ms", rounded_time(milliseconds)},
                      {"bytes", bytes},   {"flops", flops},       {"nodes", nodes}};
    if (choice) row["config"] = choice->config;
    if (choice && !choice->why_no_tensor_cores.empty()) row["why_no_tensor_cores"] = choice->why_no_tensor_cores;
    add_counts(row, counts);
    rows.push_back(std::move(row));
  }
  return rows;
}

std::string trace_json(const Program& program, std::span<const Span> step) {
  JsonReport events;
  for (size_t i = 0; i < device_programs(program).size(); ++i) {
    const std::string name = program.parts.empty() ? program.target : device_name(program.parts[i].device);
    events.push_back({{"name", "process_name"}, {"ph", "M"}, {"pid", i + 1}, {"tid", 1}, {"args", {{"name", name}}}});
  }
  const std::vector<Timed> timed = timed_instructions(program);
  for (size_t i = 0; i < step.size(); ++i) {
    if (!step[i].ran) continue;
    const auto& [own, instruction, device] = timed[i];
    JsonReport event = {{"name", name_of(own, instruction)}, {"ph", "X"}, {"pid", device + 1}, {"tid", 1}};
    event["ts"] = rounded_time(step[i].start_ms * 1000);
    event["dur"] = rounded_time(step[i].duration_ms * 1000);
    event["args"] = {{"bytes", step[i].bytes}, {"flops", step[i].flops}, {"nodes", instruction.nodes}};
    events.push_back(std::move(event));
  }
  return json_line({{"traceEvents", events}});
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace heddle::cli
