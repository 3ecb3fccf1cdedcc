#include "store/hub_download.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <set>
#include <thread>

#include "base/file.hpp"
#include "base/stop_request.hpp"
#include "base/values.hpp"
#include "spec/json.hpp"
#include "store/hf_program.hpp"
#include "store/hub_cache.hpp"
#include "store/hub_folder.hpp"
#include "store/hub_mapping.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> settings_files() {
  std::vector<std::string> names = {"config.json",
                                    "generation_config.json",
                                    "adapter_config.json",
                                    "model.safetensors.index.json",
                                    own_model_file,
                                    "tokenizer.json",
                                    "added_tokens.json",
                                    "tokenizer_config.json",
                                    "chat_template.jinja",
                                    "additional_chat_templates/*.jinja",
                                    "special_tokens_map.json"};
  names.insert(names.end(), std::begin(processor_files), std::end(processor_files));
  return names;
}

std::int64_t microseconds_now() noexcept {
  using std::chrono::microseconds;
  return duration_cast<microseconds>(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::int64_t const process_start = microseconds_now();

/// The right to download one part of a model, and what the last holder of it noted.
class Turn {
 public:
  /// Waits for it.
  Turn(std::string const& name, char const* part) {
    auto const folder = hub_cache_dir() / ".locks" / hub_cache_entry(name);
    try {
      fs::create_directories(folder);
      file_ = File::open_or_create(folder / fmt::format("keel-{}.lock", part));
    } catch (std::system_error const&) {
      return;  // a cache may be read-only
    }
    while (file_->try_lock() == File::Lock::taken_by_another) {
      heed_stop_request();
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
    try {
      noted_ = parse_json(file_->read(0, file_->size()), file_->path());
    } catch (InputError const&) {
      return;  // nobody has finished yet
    }
  }

  Value const& noted() const { return noted_; }

  /// Whether somebody tried while this process ran. To try again would only repeat that.
  bool has_been_tried() const {
    return !noted_["ended"].is_null() && noted_["ended"].integer() >= process_start &&
           noted_["ended"].integer() <= microseconds_now();
  }

  void note(Value const& outcome) {
    noted_ = outcome.with("ended", microseconds_now());
    if (file_) write_whole_file(file_->path(), to_string(noted_));
  }

 private:
  std::optional<File> file_;
  Value noted_;
};

/// The revision of a cached model, and those of its settings that are there.
Value settings_at_hand(std::string const& name) {
  auto const folder = find_in_hub_cache(name);
  if (!folder) return {};
  auto const patterns = settings_files();
  auto const wanted = Value::list({patterns.begin(), patterns.end()});
  std::set<std::string> names;
  for (auto const& entry : fs::recursive_directory_iterator(*folder)) {
    auto const file = entry.path().lexically_relative(*folder).string();
    if (matches_any(wanted, file) && entry.exists()) names.insert(file);
  }
  return Value::map({{folder->filename().string(), Value::list({names.begin(), names.end()})}});
}

/// With such a list, hf fails rather than pass off a part of a model as all of it.
bool has_list_of_files(fs::path const& folder) {
  return fs::exists(folder.parent_path().parent_path() / "trees" /
                    (folder.filename().string() + ".json"));
}

void tell(std::string const& line) { std::fputs((line + "\n").c_str(), stderr); }

/// A cached revision is completed and not replaced, so that runs keep their base.
Value fetch_settings(std::string const& name) {
  auto const before = settings_at_hand(name);
  auto const cached = find_in_hub_cache(name);
  auto const error = hf_download(name, cached ? cached->filename() : "", settings_files());
  if (!error.empty()) {
    if (!cached || error.find("Incomplete snapshot") != error.npos)
      return Value::map({{"error", error}});
    tell(fmt::format("taking {} as it is, since {}", cached->string(),
                     error.substr(0, error.find('\n'))));
    return Value::map({});
  }
  // Without a network, an older hf reports success for whatever the cache holds.
  auto const after = settings_at_hand(name);
  bool const is_complete = after != before || (cached && has_list_of_files(*cached));
  return Value::map({{"complete", is_complete ? after : Value()}});
}

}  // namespace

fs::path download_settings(std::string const& name) {
  Turn turn(name, "settings");
  auto const& complete = turn.noted()["complete"];
  if (complete.is_null() || complete != settings_at_hand(name)) {
    if (!turn.has_been_tried()) turn.note(fetch_settings(name));
    if (auto const& error = turn.noted()["error"]; !error.is_null()) throw InputError(error.text());
  }
  if (auto const folder = find_in_hub_cache(name)) return *folder;
  throw InputError(fmt::format(
      "{} on the Hub has no config.json, so it is no model in Transformers' format.", name));
}

void download_weights(std::string const& name, fs::path const& folder) {
  if (missing_weight_files(folder).empty()) return;
  Turn turn(name, "weights");
  auto files = missing_weight_files(folder);
  if (files.empty()) return;
  if (!turn.has_been_tried()) {
    tell(fmt::format("downloading the weights of {} into {}", name, hub_cache_dir().string()));
    if (auto const odd = std::ranges::find_if(files, [](auto& file) { return file[0] == '-'; });
        odd != files.end()) {
      throw InputError(fmt::format("the index of {} names the file '{}'.", name, *odd));
    }
    files.emplace_back("config.json");  // with several files, an absent one is no failure of hf's
    turn.note(Value::map({{"error", hf_download(name, folder.filename(), files)}}));
  }
  files = missing_weight_files(folder);
  if (files.empty()) return;
  if (auto const& error = turn.noted()["error"].text(); !error.empty()) throw InputError(error);
  throw InputError(
      fmt::format("hf brought no {} of {}. Keel reads only safetensors: if the model has none, "
                  "save it again with Transformers, and name that folder.",
                  files.front(), name));
}

}  // namespace keel
