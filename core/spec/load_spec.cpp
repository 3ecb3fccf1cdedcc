#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <span>

#include "base/shell.hpp"
#include "base/suggest.hpp"
#include "base/values.hpp"
#include "spec/read_spec.hpp"
#include "spec/yaml.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;
using Kind = Value::Kind;
using Keys = std::span<std::string const>;

template <class Change>
Value change_parts(Value const& value, Change const& change) {
  if (value.kind() == Kind::list) {
    auto items = value.items();
    for (auto& item : items) item = change(item);
    return Value::list(std::move(items)).at(value.position(), value.key_position());
  }
  if (value.kind() != Kind::map) return value;
  auto entries = value.entries();
  for (auto& entry : entries) entry.second = change(entry.second);
  return Value::map(std::move(entries)).at(value.position(), value.key_position());
}

// Paths

/// Whether a text is a name, such as `llama`, rather than a path that starts at `base`.
using IsName = bool (*)(std::string const& text, fs::path const& base);

bool is_there(fs::path const& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

bool never(std::string const& /*text*/, fs::path const& /*base*/) { return false; }

bool is_tokenizer_name(std::string const& text, fs::path const& /*base*/) {
  return text == "bytes" || text == "chars";
}

/// A shipped model's, or one on the Hub, as Qwen/Qwen2.5-0.5B is.
bool is_model_name(std::string const& text, fs::path const& base) {
  auto const path = base / text;
  auto const slashes = std::count(text.begin(), text.end(), '/');
  if (slashes == 0 && !path.has_extension()) {
    auto const signs = {"config.json", "adapter_config.json", "checkpoints", "manifest.json"};
    return std::none_of(signs.begin(), signs.end(),
                        [&](auto const* sign) { return is_there(path / sign); });
  }
  bool const names_file =
      text.ends_with(".yaml") || text.ends_with(".yml") || text.ends_with(".json");
  bool const has_hub_form = slashes <= 1 && !text.starts_with('/') && !text.ends_with('/');
  return has_hub_form && !names_file && !is_there(path);
}

bool is_plugin_name(std::string const& text, fs::path const& base) {
  std::error_code ignored;
  return text.find('/') == std::string::npos && !fs::is_regular_file(base / text, ignored);
}

Value absolute(Value const& value, fs::path const& base, IsName is_name) {
  if (value.kind() != Kind::text) {
    auto const changed =
        change_parts(value, [&](Value const& part) { return absolute(part, base, is_name); });
    bool const is_named_part =
        value.kind() == Kind::map && has_key(value, "path") && has_key(value, "name");
    return is_named_part ? changed.with("name", value["name"]) : changed;
  }
  auto text = value.text();
  if (text.empty() || text.find('\0') != std::string::npos) {
    throw InputError(value.position(), fmt::format("{} is not a path.", describe(value)));
  }
  auto const* home = std::getenv("HOME");
  if (home != nullptr && (text == "~" || text.starts_with("~/"))) text.replace(0, 1, home);
  if (is_name == is_tokenizer_name && !is_there(base / text))
    text = spelled_as(text, {"bytes", "chars"});
  auto path = (base / text).lexically_normal();
  if (!path.has_filename()) path = path.parent_path();
  bool const stays = !text.starts_with('.') && is_name(text, base);
  return Value(stays ? text : path.string()).at(value.position(), value.key_position());
}

Value with_absolute_paths(Value settings, fs::path const& base) {
  auto const fix = [&](Value const& map, char const* key, IsName is_name) {
    if (map.kind() != Kind::map || map[key].is_null()) return map;
    return map.with(key, absolute(map[key], base, is_name));
  };
  auto const fix_in = [&](char const* section, char const* key, IsName is_name = never) {
    if (settings[section].is_null()) return;
    settings = settings.with(section, fix(settings[section], key, is_name));
  };
  fix_in("model", "from", is_model_name);
  fix_in("model", "base", is_model_name);
  fix_in("data", "train");
  fix_in("data", "valid");
  fix_in("data", "tokenizer", is_tokenizer_name);
  fix_in("data", "cache");
  fix_in("output", "dir");
  fix_in("output", "scratch");
  return fix(settings, "plugins", is_plugin_name);
}

// Overrides

Value placed(Value const& value, Position const& where) {
  return change_parts(value, [&](Value const& part) { return placed(part, where); }).at(where);
}

std::vector<std::string> split_key(std::string_view key, Position const& where) {
  constexpr std::size_t most_parts = 32;
  std::vector<std::string> parts(1);
  bool quoted = false;
  for (char const c : key) {
    if (c == '"') {
      quoted = !quoted;
    } else if (c == '.' && !quoted) {
      parts.emplace_back();
    } else {
      parts.back() += c;
    }
  }
  if (quoted || parts.size() > most_parts || std::count(parts.begin(), parts.end(), "") > 0) {
    throw InputError(where, "the key must be a dotted path, as in train.steps=100.");
  }
  return parts;
}

Value assigned(Value const& parent, Keys keys, Value const& value);

Value assigned_item(Value const& list, Keys keys, Value const& value) {
  auto items = list.items();
  auto const& key = keys.front();
  std::size_t index = 0;
  auto const parsed = std::from_chars(key.data(), key.data() + key.size(), index);
  if (parsed.ec != std::errc{} || parsed.ptr != key.data() + key.size() || index >= items.size()) {
    throw InputError(
        value.position(),
        fmt::format(
            "{} is not an index into this list of {}. Count from 0, or give the whole list.",
            describe(key), items.size()));
  }
  items[index] = assigned(items[index], keys.subspan(1), value);
  if (items[index].is_null()) items.erase(items.begin() + static_cast<std::ptrdiff_t>(index));
  return Value::list(std::move(items)).at(list.position(), list.key_position());
}

Value assigned(Value const& parent, Keys keys, Value const& value) {
  if (keys.empty() || (parent.is_null() && value.is_null())) return value;
  if (parent.kind() == Kind::list) return assigned_item(parent, keys, value);
  auto map = parent.kind() == Kind::map ? parent : Value::map({}).at(value.position());
  // A key that is there already may have dots of its own, as parameter names do.
  auto key = keys.front();
  std::size_t used = 1;
  auto longer = key;
  for (std::size_t i = 1; i < keys.size(); ++i) {
    longer += "." + keys[i];
    if (map[longer].is_null()) continue;
    key = longer;
    used = i + 1;
  }
  auto const entry = assigned(map[key], keys.subspan(used), value);
  // Unsetting what is not there leaves a null behind, so that its spelling is still checked.
  if (!entry.is_null() || map[key].is_null()) return map.with(key, entry);
  return without(map, {key});
}

/// Whether YAML would take some of an unquoted text for a comment, an anchor or an alias.
bool has_yaml_marks(std::string const& text) {
  if (text.find_first_of("*#&") == 0) return true;
  auto const first = text.find_first_not_of(' ');
  bool const is_plain =
      text.find_first_of("[{\"'") != first && text.find(": ") == std::string::npos;
  return is_plain && text.find(" #") != std::string::npos;
}

Value parse_override(std::string const& text, Position const& where) {
  if (text.empty()) throw InputError(where, "the value is empty. Write null to unset a key.");
  if (has_yaml_marks(text)) return Value(text).at(where);
  return placed(parse_yaml(text, where.file), where);
}

/// `map` with the sections that lead to the last of `keys` made where they are missing.
Value with_sections(Value const& map, Keys keys, Position const& where) {
  if (keys.size() < 2 || map.kind() != Kind::map) return map;
  auto const& given = map[keys.front()];
  auto const section = given.is_null() ? Value::map({}).at(where, where) : given;
  return map.with(keys.front(), with_sections(section, keys.subspan(1), where));
}

void apply_override(SpecDocument& document, std::string const& text) {
  Position const where{"argument " + describe(text)};
  auto const equals = text.find('=');
  if (equals == std::string::npos) {
    throw InputError(where,
                     "an override must be KEY=VALUE, as in train.steps=100. A glob needs quotes.");
  }
  auto const keys = split_key(std::string_view(text).substr(0, equals), where);
  if (keys.back() == "name") document.earlier.push_back(document.settings);
  auto const value = parse_override(text.substr(equals + 1), where);
  if (value.is_null()) {
    auto const made = with_sections(document.settings, keys, where);
    // Only the model file knows its parameters, and an empty model.with means what none does.
    bool const is_parameter = keys.size() == 3 && keys[0] == "model" && keys[1] == "with";
    if (is_parameter) document.settings = made;
    if (!(made == document.settings)) document.unsettings.push_back(assigned(made, keys, value));
  }
  document.settings = assigned(document.settings, keys, value);
}

SpecDocument make_document(Value const& written, fs::path const& file,
                           std::vector<std::string> const& overrides) {
  if (!written.is_null() && written.kind() != Kind::map) {
    throw InputError(
        written.position(),
        fmt::format("a spec must be a map with model, data and train, not {}.", describe(written)));
  }
  auto folder = fs::current_path() / file.parent_path();
  std::error_code error;
  if (auto const real = fs::canonical(folder, error); !error) folder = real;
  auto const settings = Value::map(written.entries()).at({file.string()});
  SpecDocument document{with_absolute_paths(settings, folder), {}, file.stem().string()};
  for (auto const& text : overrides) apply_override(document, text);
  document.settings = with_absolute_paths(document.settings, fs::current_path());
  return document;
}

fs::path folder_of(Value const& setting) {
  fs::path const file = setting.position().file;
  return fs::current_path() / (is_there(file) ? file.parent_path() : "");
}

}  // namespace

Value located_model(Value const& name) { return absolute(name, folder_of(name), is_model_name); }
Value located_path(Value const& path) { return absolute(path, folder_of(path), never); }

SpecDocument load_spec(fs::path const& file, std::vector<std::string> const& overrides) {
  if (std::error_code ignored; fs::is_directory(file, ignored)) {
    throw InputError(
        {file}, fmt::format("is a folder. Give a spec, and for the weights in this folder add {}",
                            text_override("model.from", file.string())));
  }
  return make_document(read_yaml(file), file, overrides);
}

SpecDocument parse_spec(std::string_view text, fs::path const& file,
                        std::vector<std::string> const& overrides) {
  return make_document(parse_yaml(text, file.string()), file, overrides);
}

}  // namespace keel
