#include <algorithm>
#include <cmath>
#include <iostream>
#include <map>
#include <set>

#include "base/clock.hpp"
#include "base/suggest.hpp"
#include "base/units.hpp"
#include "data/files/row_writer.hpp"
#include "device/runtime.hpp"
#include "row_arguments.hpp"
#include "run/messages.hpp"
#include "run/status_line.hpp"
#include "text_model.hpp"

namespace keel {
namespace {

/// Writes each sample's line once all before it are there, and shows the progress.
class SampleLines {
 public:
  SampleLines(RowWriter writer, std::optional<std::string> const& output, std::int64_t prompts,
              std::int64_t samples)
      : writer_(std::move(writer)), samples_(samples), total_(prompts * samples) {
    if (output) file_ = File::create(*output);
    put(writer_.header({"row", "completion", "finished"}));
  }

  void see(std::size_t sample, std::optional<Answer> answer) {
    ++tokens_;
    if (answer) {
      ++done_;
      cut_ += answer->finished ? 0 : 1;
      waiting_.emplace(sample, std::move(*answer));
    }
    while (auto const next = waiting_.extract(written_)) {
      put(writer_.line(Value::map({{"row", written_++ / samples_ + 1},
                                   {"completion", next.mapped().text},
                                   {"finished", next.mapped().finished}})));
    }
    show_progress();
  }

  /// How many samples reached the limit.
  std::int64_t close() {
    if (file_) file_->sync();
    return cut_;
  }

 private:
  void put(std::string const& text) {
    if (file_) return file_->append(text);
    status_.clear();
    std::cout << text << std::flush;
  }

  void show_progress() {
    double const seconds = seconds_since(began_);
    if (done_ < total_ && seconds - shown_at_ < status_.interval()) return;
    shown_at_ = seconds;
    auto const share = static_cast<double>(done_) / static_cast<double>(total_);
    auto text = fmt::format("{}/{} samples  {} tokens/s", done_, total_,
                            format_count(static_cast<double>(tokens_) / seconds));
    if (done_ == total_) {
      text += fmt::format("  {} in {}", counted(tokens_, "token"), format_duration(seconds));
    } else if (done_ > 0) {
      text += fmt::format("  {} left", format_duration(std::ceil(seconds / share - seconds)));
    }
    status_.show(share, text, done_ == total_);
  }

  RowWriter writer_;
  std::optional<File> file_;
  std::int64_t samples_;
  std::int64_t total_;
  std::map<std::int64_t, Answer> waiting_;
  std::int64_t written_ = 0;
  std::int64_t done_ = 0;
  std::int64_t cut_ = 0;
  std::int64_t tokens_ = 0;
  StatusLine status_;
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
  double shown_at_ = 0;
};

class Sample : public ParallelCommand {
 public:
  std::vector<Argument> arguments() override {
    return writing_.with(
        {{"--prompt", &prompt_, "The text to go on from", false, {}, "TEXT"},
         {.name = "--prompts",
          .variable = &file_,
          .help = "Many: rows with a prompt or messages, or lines of text; - is standard input",
          .value_name = "FILE"},
         {"--chat", &chat_, "Put each text as a user's message, and write the answer"},
         {"--samples", &samples_, "How many to write for each prompt", false, {}, "N"},
         {"-o,--output", &output_, "Write here, as .jsonl, .csv or .tsv", false, {}, "OUT"},
         {"--column", &columns_, "As in data.columns", false, {}, "FIELD=NAME"},
         {.name = "--batch",
          .variable = &batch_,
          .help = "The most samples under way at once. Default: 32, or 256 on a GPU",
          .value_name = "N"}});
  }

  int run(World const& world) override {
    world.together([&] {
      if (world.rank() == 0) sample();
    });
    return 0;
  }

 private:
  void check_arguments() const {
    writing_.check();
    if (prompt_ && file_) throw InputError("give --prompt or --prompts, not both.");
    if (!columns_.empty() && !file_) throw InputError("--column needs --prompts.");
    checked_count(samples_.value_or(1), "--samples");
    checked_count(batch_.value_or(1), "--batch");
  }

  std::vector<PromptRow> read_rows() const {
    PromptSettings const settings{with_columns(Value::map({}), columns_), chat_, writing_.system};
    std::vector<std::string> const fields = {"prompt", "messages", "system"};
    for (auto const& [field, column] : settings.columns.entries()) {
      if (std::ranges::count(fields, field) == 0)
        throw InputError(
            fmt::format("--column has no field '{}'.{}", field, suggest(field, fields)));
    }
    if (!file_) return {text_prompt({"--prompt"}, prompt_.value_or(""), settings)};
    return read_prompts(*file_, settings);
  }

  void sample() const {
    check_arguments();
    RowWriter writer(output_.value_or(""));
    auto const rows = read_rows();
    std::set<std::string> files;
    for (auto const& row : rows) files.insert(row.where.file);
    if (output_) check_output_file(*output_, {files.begin(), files.end()});
    TextModel model(writing_);
    std::vector<EncodedPrompt> prompts;
    prompts.reserve(rows.size());
    for (auto const& row : rows) prompts.push_back(model.encode(row));
    if (!file_ && !samples_ && !output_) {
      model.print(prompts.front());
      return;
    }

    auto const note = [&](std::int64_t count, std::string const& what) {
      if (count > 0) inform(World::self(), fmt::format("{} of {} {}", count, rows.size(), what));
    };
    note(std::ranges::count(rows, true, &PromptRow::had_answer),
         "conversations end with an answer, which is written anew.");
    auto const is_empty = [](PromptRow const& row) {
      return !row.conversation && row.text.empty();
    };
    if (file_) note(std::ranges::count_if(rows, is_empty), "prompts are empty.");
    if (!model.tokenizer().chat_template().empty()) {
      note(std::ranges::count(prompts, false, &EncodedPrompt::is_chat),
           "prompts are continued as plain text; --chat would put them as messages.");
    }
    note(std::ranges::count_if(
             prompts, [&](auto const& prompt) { return std::ssize(prompt.ids) > model.context(); }),
         fmt::format("prompts have more than {} tokens; the model sees their ends.",
                     model.context()));

    auto const samples = samples_.value_or(1);
    model.prepare(prompts, samples,
                  batch_.value_or(this_target().kind == Target::Kind::cpu ? 32 : 256));
    SampleLines lines(std::move(writer), output_, std::ssize(prompts), samples);
    model.write(prompts, samples, [&](std::size_t index, std::optional<Answer> answer) {
      lines.see(index, std::move(answer));
    });
    if (auto const cut = lines.close(); cut > 0) {
      inform(World::self(), fmt::format("{} reached --max-tokens {}.", counted(cut, "sample"),
                                        writing_.max_tokens));
    }
  }

  WritingArguments writing_;
  std::optional<std::string> prompt_;
  std::optional<std::string> file_;
  bool chat_ = false;
  std::optional<std::int64_t> samples_;
  std::optional<std::string> output_;
  std::vector<std::string> columns_;
  std::optional<std::int64_t> batch_;
};

Registration<Sample> const sample_command{"sample", "Write text with a trained or published model"};

}  // namespace
}  // namespace keel
