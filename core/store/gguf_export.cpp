#include "store/gguf_export.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "graph/model_file.hpp"
#include "store/adapter_base.hpp"
#include "store/elements.hpp"
#include "store/gguf_family.hpp"
#include "store/gguf_tokenizer.hpp"
#include "store/peft_adapter.hpp"
#include "store/tensor_files.hpp"
#include "store/unbiased_rounding.hpp"

namespace keel {
namespace {

/// Keel turns row i of a head with row i + size / 2, and llama.cpp row 2i with row 2i + 1.
void pair_rows(std::span<float> heads, std::int64_t head_size, std::int64_t columns) {
  std::vector const apart(heads.begin(), heads.end());
  for (std::int64_t row = 0; row < std::ssize(heads) / columns; ++row) {
    auto const in_head = row % head_size;
    auto const from = row - in_head + in_head / 2 + in_head % 2 * (head_size / 2);
    std::copy_n(apart.begin() + from * columns, columns, heads.begin() + row * columns);
  }
}

bool is_gguf_vector(Parameter const& parameter) {
  return parameter.role == Role::bias || parameter.role == Role::norm;
}

/// Vectors stay fp32, and rows that are no whole blocks take 16 bits, as llama.cpp's own tools do.
GgufType type_for(Shape const& shape, bool exact, GgufType wanted) {
  if (shape.size() == 1 || exact) return GgufType::f32;
  return wanted == GgufType::q8_0 && shape.back() % q8_0_block != 0 ? GgufType::f16 : wanted;
}

Shape shape_of_place(GgufPlace const& place, Graph const& graph) {
  std::int64_t count = 0;
  std::int64_t rows = 0;
  for (auto const& part : place.parts) {
    count += elements(graph.tensors[part.tensor].type.shape);
    rows += part.rows;
  }
  auto const experts = place.parts[0].experts;
  if (is_gguf_vector(place.parts[0])) return {count};
  return experts > 0 ? Shape{experts, rows / experts, count / rows} : Shape{rows, count / rows};
}

void produce_weight(GgufPlace const& place, Graph const& graph, TensorSource const& weights,
                    RowSink const& sink) {
  std::vector<float> values;
  for (auto const& part : place.parts) {
    auto const& [name, type] = graph.tensors[part.tensor];
    auto const count = elements(type.shape);
    auto const columns = is_gguf_vector(part) ? 1 : count / part.rows;
    auto const head_size = place.paired ? type.shape.at(1) : 1;
    auto const head = head_size * columns;
    auto const chunk = std::max<std::int64_t>(transfer_elements / head, 1) * head;
    for (std::int64_t first = 0; first < count; first += chunk) {
      values.assign(std::min(chunk, count - first), 0);
      if (weights.shape(name)) weights.read(name, first, values);
      if (place.paired) pair_rows(values, head_size, columns);
      if (place.plus_one) std::ranges::for_each(values, [](float& value) { value += 1; });
      sink(values);
    }
  }
}

/// llama.cpp's number for a file whose matrices are mostly of one type.
int gguf_file_type(GgufType type) {
  return type == GgufType::bf16 ? 32 : type == GgufType::q8_0 ? 7 : static_cast<int>(type);
}

void write_gguf_model(TrainedModel const& model, GgufFamily const& family, Catalog const& catalog,
                      ExportSettings const& settings, GgufSettings const& gguf, GgufKeys keys,
                      std::filesystem::path const& out) {
  keys.add("general.type", "model");
  family.add_keys(keys);
  add_tokenizer(keys, model, family.vocab(), gguf.text_is_nfc);
  auto const merged = merged_weights(
      model, build_graph(model.definition, {model.with, 1, model.seq}, catalog), catalog);
  UnbiasedRounding const rounded(*merged, settings.dtype);
  auto tensors = family.computed_tensors();
  for (auto const& place : family.places()) {
    auto const shape = shape_of_place(place, family.graph());
    auto const stored = type_for(shape, place.exact, gguf.type);
    bool const rounds = settings.unbiased && stored == gguf_type(settings.dtype);
    auto const* const weights = rounds ? &rounded : merged.get();
    tensors.push_back({place.name, shape, stored, [place, weights, &family](RowSink const& sink) {
                         produce_weight(place, family.graph(), *weights, sink);
                       }});
  }
  write_gguf(out, keys, tensors);
}

void require_lora_alone(TrainedModel const& model, Graph const& graph) {
  for (auto const& parameter : graph.parameters) {
    auto const& name = graph.tensors[parameter.tensor].name;
    if (!parameter.transform.empty() || (parameter.frozen && !is_thawed(model, name))) continue;
    throw InputError(fmt::format(
        "{} was trained in full, which an adapter in GGUF cannot hold. Export without --adapter.",
        name));
  }
}

/// An adapter has no tokenizer, so llama.cpp takes the base's.
void require_base_prompts(TrainedModel const& model) {
  bool is_same = model.template_variables.entries().empty();
  if (auto const& base = model.base.folder;
      base && model.tokenizer && exists(base->path / "tokenizer.json")) {
    auto const theirs = Tokenizer::load(base->path);
    auto const rules = [](Tokenizer const& one) { return one.files().at("tokenizer.json"); };
    is_same = is_same && theirs.chat_template() == model.tokenizer->chat_template() &&
              rules(theirs) == rules(*model.tokenizer);
  }
  if (is_same) return;
  throw InputError(
      "an adapter in GGUF takes its base's tokenizer and chat template, but this run changed them, "
      "or gave data.chat_template_kwargs. Export without --adapter.");
}

void write_gguf_adapter(TrainedModel const& model, GgufFamily const& family, Catalog const& catalog,
                        GgufType type, GgufKeys keys, std::filesystem::path const& out) {
  auto const lora = lora_of(model, catalog);
  auto const graph = lora_graph(
      model, build_graph(model.definition, {model.with, 1, model.seq}, catalog), catalog);
  if (lora.dora) throw InputError("llama.cpp has no DoRA. Export without --adapter.");
  require_lora_alone(model, graph);
  require_base_prompts(model);
  check_adapter_base(model, graph, {}, catalog);
  keys.add("general.type", "adapter");
  keys.add("adapter.type", "lora");
  keys.add("adapter.lora.alpha",
           lora.alpha * (static_cast<double>(lora.rank) / lora.divisor(lora.rank)));

  std::vector<GgufTensor> tensors;
  for (auto const& place : family.places()) {
    if (!place.name.ends_with(".weight") || is_gguf_vector(place.parts[0])) continue;
    auto joined = joined_lora(family.graph(), place.parts, *model.weights, lora.rank);
    if (joined.rank == 0) continue;
    // llama.cpp divides alpha by each tensor's own rank.
    auto const adapters = joined.rank / lora.rank;
    for (float& value : joined.b) value *= static_cast<float>(adapters);
    auto const& first = family.graph().tensors[place.parts[0].tensor];
    if (place.paired) pair_rows(joined.b, first.type.shape.at(1), joined.rank);
    auto const add = [&](char const* ending, std::vector<float> values, int dim_of_rank) {
      auto shape = shape_of_place(place, family.graph());
      shape.end()[dim_of_rank] = joined.rank;
      tensors.push_back({place.name + ending, shape, type_for(shape, false, type),
                         [all = std::move(values)](RowSink const& sink) { sink(all); }});
    };
    add(".lora_a", std::move(joined.a), -2);
    add(".lora_b", std::move(joined.b), -1);
  }
  write_gguf(out, keys, tensors);
}

}  // namespace

void export_gguf(TrainedModel const& model, Catalog const& catalog, ExportSettings const& settings,
                 GgufSettings const& gguf, std::filesystem::path const& out) {
  GgufFamily const family(model, catalog);
  GgufKeys keys;
  keys.add("general.architecture", family.architecture());
  keys.add("general.file_type", gguf_file_type(gguf.type));
  keys.add("general.quantization_version", 2);
  if (settings.adapter) return write_gguf_adapter(model, family, catalog, gguf.type, keys, out);
  write_gguf_model(model, family, catalog, settings, gguf, keys, out);
}

}  // namespace keel
