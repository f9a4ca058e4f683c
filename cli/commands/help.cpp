// The texts that describe the command line, and the command that prints them.
#include <algorithm>
#include <utility>

#include "cli/commands/commands.h"
#include "cli/commands/shared_flags.h"
#include "runtime/support/error.h"
#include "runtime/support/files.h"
#include "runtime/support/split.h"
#include "runtime/support/text.h"

namespace heddle::cli {
namespace {

constexpr std::string_view kAbout =
    "Heddle compiles a graph of tensor ops, written in JSON or ONNX, to PTX or to x86 code, and runs it. A graph may "
    "define its own ops, and rules that rewrite other nodes into them.";

constexpr std::string_view kExitCodes[] = {
    "Success. Results go to standard output, and everything else to standard error.",
    "A comparison, a test or a rule's verification failed.",
    "Bad usage or bad input.",
    "The run failed: no such device, out of memory, a full disk, an index out of range, or a fault in a kernel.",
    "A bug in Heddle.",
};

constexpr std::pair<std::string_view, std::string_view> kOtherVariables[] = {
    {"HEDDLE_CACHE_DIR", "The kernel cache's folder. By default, heddle under $XDG_CACHE_HOME or ~/.cache."},
    {"NO_COLOR", "Turns colour off. Colour and progress appear only on a terminal."},
    {"CUDA_HOME", "Where to look for bin/ptxas, before PATH and /usr/local/cuda."},
};

// The text, filled to 100 columns, after a label that is padded to `indent`.
std::string paragraph(std::string_view text, std::string_view label = "", size_t indent = 0) {
  constexpr size_t kWidth = 100;
  std::string done, line = fmt::format("{:{}}", label, indent);
  if (!label.empty() && label.size() >= indent) done = std::exchange(line, std::string(indent, ' ')) + "\n";
  for (const std::string_view word : split(text, ' ')) {
    if (line.size() + 1 + word.size() > kWidth) done += std::exchange(line, std::string(indent, ' ')) + "\n";
    if (line.size() > indent) line += ' ';
    line += word;
  }
  return done + line + "\n";
}

std::string usage_of(const FlagSpec& flag) {
  return fmt::format("{}{}{}{}{}", flag.alias, flag.alias.empty() ? "" : ", ", flag.name, flag.value.empty() ? "" : " ",
                     flag.value);
}

std::string usage_of(const Command& command) {
  return fmt::format("heddle {}{}{} [FLAGS]", command.name, command.operands.empty() ? "" : " ", command.operands);
}

std::string roff(std::string_view text) {
  std::string escaped = "\\&";
  for (const char c : text) escaped += c == '-' ? "\\-" : c == '\\' ? "\\e" : c == '\'' ? "\\(aq" : std::string(1, c);
  return escaped;
}

std::string roff_item(std::string_view term, std::string_view text) {
  return fmt::format(".TP\n\\fB{}\\fR\n{}\n", roff(term), roff(text));
}

std::string roff_flags(const Flags& flags) {
  return join(flags, "", [](const Flag& flag) { return roff_item(usage_of(flag.spec), flag.spec.help); });
}

// Here and below, flags are only described, so nothing follows their destinations.
Flags flags_with_common(const Command& command) { return command.make().flags + Flags{{kVerbose}, {kHelp}}; }

std::string manual_page() {
  std::string text =
      ".TH HEDDLE 1 \"\" \"heddle " HEDDLE_VERSION "\"\n.SH NAME\nheddle \\- compile and run tensor graphs\n";
  text += ".SH SYNOPSIS\n.nf\n";
  for (const Command& command : commands()) text += roff(usage_of(command)) + "\n";
  text += fmt::format("{}\n.fi\n.SH DESCRIPTION\n{}\n.SH COMMANDS\n", roff("heddle --version"), roff(kAbout));
  Setup setup;
  const Flags shared = Flags{{kDevice}} + compiling_flags(setup);
  std::vector<std::string> compiling;
  for (const Command& command : commands()) {
    if (command.compiles) compiling.emplace_back(command.name);
    text += fmt::format(".SS {}\n{}. {}\n", roff(usage_of(command)), roff(command.summary), roff(command.description));
    Flags own = command.make().flags;
    if (command.compiles) own.resize(own.size() - shared.size());
    text += roff_flags(own);
    if (!command.examples.empty()) {
      text += fmt::format(".PP\n.EX\n{}\n.EE\n", join(split(command.examples, '\n'), "\n", roff));
    }
  }
  text += ".SH SHARED FLAGS\nEvery command takes these:\n" + roff_flags({{kVerbose}, {kHelp}});
  text += fmt::format(".PP\nThese commands also take the following: {}.\n", join(compiling, ", "));
  text += roff_flags(shared) + ".SH ENVIRONMENT\n";
  for (const Flag& flag : shared) {
    if (!flag.spec.variable.empty())
      text += roff_item(flag.spec.variable, fmt::format("The default for {}.", flag.spec.name));
  }
  for (const auto& [name, meaning] : kOtherVariables) text += roff_item(name, meaning);
  text += ".SH EXIT STATUS\n";
  for (size_t code = 0; code < std::size(kExitCodes); ++code) text += roff_item(std::to_string(code), kExitCodes[code]);
  return text;
}

std::string bash_completion() {
  std::vector<std::string> values;
  std::string flags;
  for (const Command& command : commands()) {
    const Flags all = flags_with_common(command);
    const std::string names = join(all, " ", [](const Flag& flag) { return flag.spec.name; });
    flags += fmt::format("      {}) words='{}' ;;\n", command.name, names);
    for (const Flag& flag : all) {
      std::string line = fmt::format("      {}) words='{}' ;;\n", flag.spec.name, flag.spec.words);
      if (!flag.spec.words.empty() && std::ranges::count(values, line) == 0) values.push_back(std::move(line));
    }
  }
  return fmt::format(R"(# Completion for heddle. Where it offers nothing, bash offers files.
_heddle() {{
  local word=$2 previous=$3 words=
  if ((COMP_CWORD == 1)); then
    words='{0} --help --version'
  elif [[ $word == -* ]]; then
    case ${{COMP_WORDS[1]}} in
{1}    esac
  else
    case $previous in
{2}      help) words='{0}' ;;
      ops) words=$("$1" ops 2>/dev/null | cut -d' ' -f1) ;;
    esac
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}}
complete -o default -F _heddle heddle
)",
                     join(commands(), " ", std::mem_fn(&Command::name)), flags, join(values, ""));
}

struct HelpOptions {
  std::string output = "-";
  bool man = false, bash = false;
};

Flags help_flags(HelpOptions& options) {
  return {{{"--man", "", "", "Print the manual page."}, &options.man},
          {{"--bash", "", "", "Print the completion script for bash."}, &options.bash},
          {kOutput, &options.output}};
}

Outcome do_help(HelpOptions& options, const Operands& operands) {
  write_file(options.output, options.man        ? manual_page()
                             : options.bash     ? bash_completion()
                             : operands.empty() ? overview_text()
                                                : help_text(command_named(operands[0])));
  return Outcome::Success;
}

}  // namespace

std::string version_text() { return "heddle " HEDDLE_VERSION "\n"; }

std::string overview_text() {
  std::string text = paragraph(kAbout) + "\nUsage: heddle COMMAND [ARGUMENTS]\n       heddle --version\n\nCommands:\n";
  for (const Command& command : commands()) text += paragraph(command.summary, fmt::format("  {}", command.name), 12);
  text += "\nExamples:\n";
  for (const Command& command : commands()) {
    if (command.compiles) text += fmt::format("  {}\n", split(command.examples, '\n')[0]);
  }
  return text + "\n'heddle COMMAND --help' lists a command's flags.\n";
}

std::string help_text(const Command& command) {
  std::string text = fmt::format("Usage: {}\n\n", usage_of(command));
  text += paragraph(fmt::format("{}. {}", command.summary, command.description)) + "\nFlags:\n";
  for (const Flag& flag : flags_with_common(command)) text += paragraph(flag.spec.help, "  " + usage_of(flag.spec), 27);
  if (!command.examples.empty()) text += "\nExamples:\n";
  for (const std::string_view example : split(command.examples, '\n')) text += fmt::format("  {}\n", example);
  return text;
}

Action help_command() { return make_action(help_flags, do_help); }

}  // namespace heddle::cli
