#include <charconv>
#include <keel/plugin.hpp>
#include <map>
#include <string_view>

#include "layers.hpp"

namespace keel::recompute {
namespace {

/// For each tag, one flag for each layer.
using Kept = std::map<std::string, std::vector<bool>>;

/// Paddle's name for whole layers. A model's own tag of that name comes first.
constexpr char const* whole_layers = "global";

[[noreturn]] void refuse(RecomputeProblem const& problem, Position const& where,
                         std::string const& fault) {
  throw InputError(where, "recompute.keep " + fault + " " + list_tags(problem));
}

void check_tag(RecomputeProblem const& problem, Position const& where, std::string const& tag) {
  if (tag == whole_layers || model_has_tag(problem, tag)) return;
  refuse(problem, where, "names the unknown tag '" + tag + "'.");
}

/// Paddle's rule for the layers that a count covers.
std::vector<bool> counted_layers(RecomputeProblem const& problem, Position const& where,
                                 std::int64_t count) {
  if (count < -1) {
    refuse(problem, where,
           "has the count " + std::to_string(count) + "; use -1 for all layers, or 0 and up.");
  }
  std::vector<bool> covered(problem.layers, count != 0);
  if (count <= 0) return covered;
  std::int64_t const chunks = problem.chunks_per_stage;
  for (std::int64_t layer = 0; layer < problem.layers; ++layer) {
    if (problem.stages == 1) {
      covered[layer] = layer < count;
    } else if (count < chunks) {
      covered[layer] = layer * chunks >= problem.layers * (chunks - count);
    }
  }
  return covered;
}

std::string trimmed(std::string_view text) {
  constexpr char const* blanks = " \t\r\n";
  auto const first = text.find_first_not_of(blanks);
  if (first == std::string_view::npos) return {};
  return std::string(text.substr(first, text.find_last_not_of(blanks) - first + 1));
}

Kept read_string(RecomputeProblem const& problem, Value const& keep) {
  Kept kept;
  std::string_view const text = keep.text();
  for (std::size_t begin = 0; begin < text.size();) {
    auto const end = std::min(text.find(',', begin), text.size());
    auto const item = trimmed(text.substr(begin, end - begin));
    begin = end + 1;
    if (item.empty()) continue;

    auto const colon = item.find(':');
    auto const digits = colon == std::string::npos ? "" : trimmed(item.substr(colon + 1));
    std::int64_t count = 0;
    auto const parsed = std::from_chars(digits.data(), digits.data() + digits.size(), count);
    if (parsed.ec != std::errc{} || parsed.ptr != digits.data() + digits.size()) {
      refuse(problem, keep.position(),
             "has the item '" + item + "'; write TAG:COUNT, with commas between items.");
    }
    auto const tag = trimmed(item.substr(0, colon));
    check_tag(problem, keep.position(), tag);
    kept[tag] = counted_layers(problem, keep.position(), count);
  }
  return kept;
}

Kept read_map(RecomputeProblem const& problem, Value const& keep) {
  Kept kept;
  for (auto const& [tag, layers] : keep.entries()) {
    check_tag(problem, layers.key_position(), tag);
    if (layers.kind() == Value::Kind::list) {
      kept[tag] = listed_layers(problem, layers, "recompute.keep." + tag);
    } else if (layers.kind() == Value::Kind::integer) {
      kept[tag] = counted_layers(problem, layers.position(), layers.integer());
    } else if (layers == Value("all") || layers == Value("none")) {
      kept[tag].assign(problem.layers, layers == Value("all"));
    } else {
      refuse(problem, layers.position(),
             "gives '" + tag + "' the value " + to_string(layers) +
                 "; use all, none, a count or a list of layers.");
    }
  }
  return kept;
}

Kept read_keep(RecomputeProblem const& problem) {
  auto const& keep = problem.options["keep"];
  if (keep.kind() == Value::Kind::text) return read_string(problem, keep);
  if (keep.is_null() || keep.kind() == Value::Kind::map) return read_map(problem, keep);
  refuse(problem, keep.position(), "must be a text like \"TAG:-1,TAG:2\" or a map of tags.");
}

RecomputeChoice choose_refined(RecomputeProblem const& problem) {
  require_layers(problem, "refined");
  auto const kept = read_keep(problem);
  auto choice = replay_all_but(problem, [&](ForwardNode const& node) {
    return std::any_of(node.tags.begin(), node.tags.end(), [&](std::string const& tag) {
      auto const found = kept.find(tag);
      return found != kept.end() && found->second[node.layer];
    });
  });

  auto const exempt = kept.find(whole_layers);
  if (exempt == kept.end() || model_has_tag(problem, whole_layers)) return choice;
  for (auto const& node : problem.nodes) {
    if (node.layer < 0 || !exempt->second[node.layer]) continue;
    for (int const output : node.outputs) choice[output].recompute = false;
  }
  return choice;
}

}  // namespace
}  // namespace keel::recompute

KEEL_PLUGIN(registry) {
  registry.add(keel::RecomputeDef{
      .name = "refined",
      .summary = "Replays each block, but keeps what the tagged ops made.",
      .options = {{.name = "keep",
                   .help = "Tags and their layers: \"flash_attn:-1,mlp_row_ln:2\", or "
                           "{flash_attn: all, mlp_row_ln: [0, 1]}."}},
      .choose = keel::recompute::choose_refined,
  });
}
