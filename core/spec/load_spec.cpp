#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <span>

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

/// Whether a text without a slash is a name, such as `llama`, rather than a path.
using IsName = bool (*)(fs::path const& as_path);

bool never(fs::path const& /*as_path*/) { return false; }

bool is_tokenizer_name(fs::path const& as_path) {
  return as_path.filename() == "bytes" || as_path.filename() == "chars";
}

bool is_model_name(fs::path const& as_path) {
  std::error_code ignored;
  for (auto const* sign : {"config.json", "adapter_config.json", "checkpoints", "manifest.json"}) {
    if (fs::exists(as_path / sign, ignored)) return false;
  }
  return !as_path.has_extension();
}

bool is_plugin_name(fs::path const& as_path) {
  std::error_code ignored;
  return !fs::is_regular_file(as_path, ignored);
}

Value absolute(Value const& value, fs::path const& base, IsName is_name) {
  if (value.kind() != Kind::text) {
    return change_parts(value, [&](Value const& part) { return absolute(part, base, is_name); });
  }
  auto text = value.text();
  if (text.empty() || text.find('\0') != std::string::npos) {
    throw InputError(value.position(), fmt::format("{} is not a path.", describe(value)));
  }
  auto const* home = std::getenv("HOME");
  if (home != nullptr && (text == "~" || text.starts_with("~/"))) text.replace(0, 1, home);
  if (text.find('/') == std::string::npos && !text.starts_with('.') && is_name(base / text))
    return value;
  auto path = (base / text).lexically_normal();
  if (!path.has_filename()) path = path.parent_path();
  return Value(path.string()).at(value.position(), value.key_position());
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

Value parse_override(std::string const& text, Position const& where) {
  if (text.empty()) throw InputError(where, "the value is empty. Write null to unset a key.");
  // To YAML, a glob or pattern with a leading star is an alias.
  if (text.starts_with('*')) return Value(text).at(where);
  return placed(parse_yaml(text, where.file), where);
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
  document.settings =
      assigned(document.settings, keys, parse_override(text.substr(equals + 1), where));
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

}  // namespace

SpecDocument load_spec(fs::path const& file, std::vector<std::string> const& overrides) {
  if (std::error_code ignored; fs::is_directory(file, ignored)) {
    throw InputError(
        {file},
        fmt::format(
            "is a folder. Give a spec, and for the weights in this folder add model.from={}.",
            file.string()));
  }
  return make_document(read_yaml(file), file, overrides);
}

SpecDocument parse_spec(std::string_view text, fs::path const& file,
                        std::vector<std::string> const& overrides) {
  return make_document(parse_yaml(text, file.string()), file, overrides);
}

}  // namespace keel
