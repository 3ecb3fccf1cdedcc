#include "run/experiment/first_reading.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "data/sources/mix.hpp"
#include "data/sources/text_stream.hpp"
#include "run/experiment/changes.hpp"
#include "run/experiment/experiment.hpp"
#include "spec/json.hpp"
#include "store/checkpoint.hpp"
#include "store/checkpoint_folder.hpp"

namespace keel {
namespace {

constexpr int first_reading = 1;
constexpr int current_reading = 2;

bool has_first_reading(Checkpoint const& checkpoint) {
  return !checkpoint.has_file(reading_file) ||
         parse_json(checkpoint.file(reading_file), reading_file)["reading"] == first_reading;
}

std::string saved_fingerprint(Checkpoint const& checkpoint) {
  auto const text = saved_identity(checkpoint)["data"]["train"].text();
  return text.substr(text.find(' ') + 1);
}

/// 0.1.0 took only these tokens and the template from a tokenizer's settings.
Tokenizer without_later_settings(Tokenizer const& tokenizer) {
  auto files = tokenizer.files();
  auto const* const name = "tokenizer_config.json";
  if (!files.contains(name)) return tokenizer;
  auto const config = parse_json(files[name], name);
  auto kept = Value::map({});
  for (auto const* key : {"bos_token", "eos_token", "pad_token", "mask_token", "chat_template"}) {
    if (!config[key].is_null()) kept = kept.with(key, config[key]);
  }
  files[name] = to_string(kept);
  return Tokenizer::from_files(std::move(files), "tokenizer.json");
}

std::optional<Datasets> read_as_first(Experiment const& experiment) {
  auto const& spec = experiment.spec();
  try {
    return open_datasets(spec.data, without_later_settings(experiment.tokenizer()),
                         experiment.example_graph(), spec.train.seed,
                         {.reading = Reading::first_release});
  } catch (InputError const&) {
    return std::nullopt;
  }
}

/// The newest checkpoint of a run that reads its data as 0.1.0 did.
std::optional<Checkpoint> first_reading_in(std::filesystem::path const& run_dir) {
  try {
    auto const folders = checkpoints_in(run_dir);
    if (folders.empty()) return std::nullopt;
    Checkpoint checkpoint(folders.front());
    if (has_first_reading(checkpoint)) return checkpoint;
  } catch (InputError const&) {
    // Whoever resumes from it reports the damage.
  }
  return std::nullopt;
}

std::string row_count_in(std::string const& fingerprint) {
  return fingerprint.substr(fingerprint.rfind('-') + 1);
}

}  // namespace

std::string reading_record(Datasets const& data) {
  return fmt::format("{{\"reading\": {}}}\n",
                     data.reading == Reading::current ? current_reading : first_reading);
}

std::string explain_new_fingerprint(Checkpoint const& checkpoint, Experiment const& experiment) {
  if (!has_first_reading(checkpoint)) return {};
  std::string const corrected =
      "an earlier Keel began this run, and a correction has since changed how data.train is read. "
      "The run carries on with the corrected reading, which `keel preview` shows.";
  auto const saved = saved_fingerprint(checkpoint);
  auto const as_first = read_as_first(experiment);
  if (as_first && as_first->fingerprint == saved) return corrected;
  // What its template engine left out of a conversation cannot be left out again.
  auto const& data = experiment.data();
  bool const is_verifiable =
      !data.has_conversations || experiment.tokenizer().chat_template().empty();
  if (is_verifiable || row_count_in(data.fingerprint) != row_count_in(saved)) return {};
  return corrected +
         " It has as many conversations as before; whether they are the same cannot be told.";
}

std::filesystem::path first_characters(Spec const& spec) {
  auto const checkpoint =
      spec.data.tokenizer == "chars" ? first_reading_in(spec.output.dir) : std::nullopt;
  if (!checkpoint) return {};
  auto const was_text = [](auto const& file) {
    return is_read_as_rows(file, Reading::current) &&
           !is_read_as_rows(file, Reading::first_release);
  };
  return std::ranges::any_of(files_named_by(spec.data.train), was_text) ? checkpoint->folder() : "";
}

std::optional<Datasets> data_as_first_read(Experiment const& experiment,
                                           std::string const& refusal) {
  auto const checkpoint = first_reading_in(experiment.spec().output.dir);
  if (!checkpoint) return std::nullopt;
  auto data = read_as_first(experiment);
  if (!data || data->fingerprint != saved_fingerprint(*checkpoint)) return std::nullopt;
  data->warnings.push_back(
      "an earlier Keel began this run, which goes on reading its data as it did. Since a "
      "correction, a new run refuses it:\n" +
      refusal);
  return data;
}

}  // namespace keel
