#include "data/rows/prompt_file.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <iostream>

#include "base/values.hpp"
#include "data/files/data_files.hpp"
#include "data/files/file_format.hpp"
#include "data/files/line_reader.hpp"
#include "data/files/row_reader.hpp"
#include "data/files/text_reader.hpp"
#include "data/rows/conversation_rows.hpp"
#include "data/unicode.hpp"

namespace keel {
namespace {

PromptRow with_system(PromptRow prompt, PromptSettings const& settings) {
  if (!settings.system) return prompt;
  if (!prompt.conversation) throw InputError("--system needs --chat.");
  auto& messages = prompt.conversation->messages;
  if (messages.front()["role"] != "system")
    messages.insert(messages.begin(), message_of("system", *settings.system));
  return prompt;
}

PromptRow conversation_prompt(DataRow const& row, Value::List turns) {
  auto const fields = conversation_fields(row, std::move(turns), {}, {});
  PromptRow prompt{row.where()};
  try {
    auto& messages = prompt.conversation.emplace(conversation_in(fields)).messages;
    prompt.had_answer = messages.back()["role"] == "assistant";
    if (prompt.had_answer) messages.pop_back();
    if (messages.empty()) throw InputError("it has only an answer, and nothing to answer.");
  } catch (InputError const& error) {
    throw InputError(row.where(), error.what());
  }
  return prompt;
}

PromptRow prompt_in(DataRow const& row, PromptSettings const& settings) {
  for (auto const& [field, column] : settings.columns.entries()) {
    if (field == "system" || row.is_mapped(field)) continue;
    throw InputError(row.where(), fmt::format("this row has no column {}; {}.", describe(column),
                                              row.describe_fields()));
  }
  bool const has_prompt = row.has("prompt") && !has_key(settings.columns, "messages");
  if (has_prompt && holds_messages(row, "prompt"))
    return conversation_prompt(row, messages_in(row, "prompt"));
  for (auto const* const name : {"messages", "conversations"}) {
    // Some data sets repeat a conversation's first message as its "prompt".
    if (row.has(name) && !has_key(settings.columns, "prompt"))
      return conversation_prompt(row, messages_in(row, name));
  }
  if (!has_prompt) {
    throw InputError(
        row.where(),
        fmt::format("this row has no \"prompt\" or \"messages\"; {}. If another column "
                    "holds that, pass --column prompt=NAME.",
                    row.describe_fields()));
  }
  if (settings.chat) return conversation_prompt(row, {message_of("user", row.text("prompt"))});
  if (row.is_filled("system") || row.is_filled("tools"))
    throw InputError(row.where(), "this row has a system prompt or tools, which need --chat.");
  return {row.where(), row.text("prompt")};
}

/// A file with no ending to go by, such as a pipe, is JSON if it begins like a row.
bool holds_rows(std::filesystem::path const& file) {
  if (format_of(file) != FileFormat::text) return true;
  if (ending_of(file) == ".txt") return false;
  std::string start;
  TextReader(file).append_to(start);
  std::erase_if(start, [](char byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); });
  return start.starts_with("{\"") || start.starts_with("[{\"");
}

void read_lines(std::filesystem::path const& file, PromptSettings const& settings,
                std::vector<PromptRow>& prompts) {
  if (!settings.columns.entries().empty())
    throw InputError({file.string()}, "has a prompt on each line, and no columns.");
  LineReader lines(file);
  while (auto line = lines.next()) {
    if (line->text.find('\0') != std::string::npos)
      throw InputError(line->where, "this is no text: it has a null byte.");
    if (after_white_space(line->text) < line->text.size())
      prompts.push_back(text_prompt(line->where, std::move(line->text), settings));
  }
}

void read_prompt_file(std::filesystem::path const& file, PromptSettings const& settings,
                      std::vector<PromptRow>& prompts) {
  if (format_of(file) == FileFormat::array)
    throw InputError({file.string()}, "has to be text, JSON Lines, CSV, TSV or Parquet.");
  auto const before = prompts.size();
  if (holds_rows(file)) {
    auto const reader = open_rows(file);
    while (auto raw = reader->next()) {
      DataRow const row(std::move(*raw), settings.columns);
      prompts.push_back(with_system(prompt_in(row, settings), settings));
    }
  } else {
    read_lines(file, settings, prompts);
  }
  if (prompts.size() == before) throw InputError({file.string()}, "has no prompts.");
}

/// Keel's readers take regular files, so a stream is copied to one first.
std::vector<PromptRow> read_prompt_stream(std::istream& stream, std::string const& name,
                                          PromptSettings const& settings) {
  Staged const copy(std::filesystem::temp_directory_path() / "keel-prompts");
  auto file = File::create(copy.path());
  std::filesystem::permissions(copy.path(), std::filesystem::perms::owner_all);
  std::string block(1 << 16, '\0');
  while (stream.read(block.data(), std::ssize(block)).gcount() > 0)
    file.append(std::string_view(block).substr(0, stream.gcount()));
  std::vector<PromptRow> prompts;
  try {
    read_prompt_file(copy.path(), settings, prompts);
  } catch (InputError const& error) {
    std::string message = error.what();
    auto const own = copy.path().string();
    throw InputError(message.starts_with(own) ? name + message.substr(own.size()) : message);
  }
  for (auto& prompt : prompts) prompt.where.file = name;
  return prompts;
}

}  // namespace

PromptRow text_prompt(Position const& where, std::string text, PromptSettings const& settings) {
  if (!settings.chat) return with_system({where, std::move(text)}, settings);
  return with_system({where, {}, Conversation{{message_of("user", text)}}}, settings);
}

std::vector<PromptRow> read_prompts(std::string const& name, PromptSettings const& settings) {
  if (name == "-") return read_prompt_stream(std::cin, "standard input", settings);
  if (std::error_code ignored; std::filesystem::is_fifo(name, ignored)) {
    std::ifstream pipe(name, std::ios::binary);
    return read_prompt_stream(pipe, name, settings);
  }
  std::vector<PromptRow> prompts;
  for (auto const& file : find_data_files(name)) read_prompt_file(file, settings, prompts);
  return prompts;
}

}  // namespace keel
