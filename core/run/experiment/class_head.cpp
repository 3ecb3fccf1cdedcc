#include "run/experiment/class_head.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/suggest.hpp"
#include "base/values.hpp"
#include "data/rows/class_names.hpp"
#include "graph/model_file.hpp"

namespace keel {
namespace {

bool declares(ModelSource const& model, char const* parameter) {
  auto const& declared = model.definition["with"];
  return declared.kind() == Value::Kind::map && has_key(declared, parameter);
}

/// The count of classes may have no default.
Value with_classes(ModelSource const& model, Value const& with, int classes) {
  return declares(model, "classes") ? with.with("classes", classes) : with;
}

ObjectiveDef const* task_with(ModelSource const& model, Value const& with, Catalog const& catalog) {
  return &model_task(model.definition, with_classes(model, with, 2), catalog);
}

/// Puts on the head of the spec's objective or, without one, a classifier's if the rows have
/// labels.
void take_head(ModelSource& model, Spec const& spec, Catalog const& catalog) {
  auto const* const wanted = spec.objective.def;
  auto const with = model.with.with("head", wanted != nullptr ? wanted->head : "classifier");
  auto const suits = [&](Value const& parameters) {
    try {
      auto const* const task = task_with(model, parameters, catalog);
      // A tagger has a head too, but none that gives a whole example its label.
      return wanted != nullptr ? task == wanted : !task->head.empty() && task->class_lists.empty();
    } catch (InputError const&) {
      return false;  // its `head` means something else
    }
  };
  if (model.is_resumed || !declares(model, "head") || !spec.model.with["head"].is_null()) return;
  if (suits(model.with) || with["head"] == "" || !suits(with)) return;
  if (wanted != nullptr || class_labels_in(spec.data).count > 0) model.with = with;
}

/// The parameters in which a classifier differs from the model in its folder.
struct HeadChange {
  std::vector<std::string> by_class;  // new, with a shape that follows the classes
  std::vector<std::string> others;    // new, such as a pooler's
  std::vector<std::string> old;
};

HeadChange head_change(ModelSource const& model, Spec const& spec, Catalog const& catalog) {
  auto const shapes = [&](Value const& with, int classes) {
    auto const graph = build_graph(
        model.definition, {with_classes(model, with, classes), 1, spec.data.seq_len.value_or(1)},
        catalog);
    std::map<std::string, Shape> by_name;
    for (auto const& parameter : graph.parameters)
      by_name[graph.tensors[parameter.tensor].name] = graph.tensors[parameter.tensor].type.shape;
    return by_name;
  };
  auto const before = shapes(model.with.with("head", model.stored_with["head"]), 2);
  auto const after = shapes(model.with, 2);
  auto const wider = shapes(model.with, 3);
  HeadChange change;
  for (auto const& [name, shape] : after) {
    bool const is_reshaped = before.contains(name) && before.at(name) != shape;
    if (is_reshaped || !wider.contains(name) || wider.at(name) != shape) {
      change.by_class.push_back(name);
    } else if (!before.contains(name)) {
      change.others.push_back(name);
    }
  }
  for (auto const& entry : before) {
    if (!after.contains(entry.first)) change.old.push_back(entry.first);
  }
  return change;
}

/// Keeps what the folder has of the head, but for scores that were trained on other classes.
void start_head(ModelSource& model, Spec const& spec, Catalog const& catalog) {
  auto const change = head_change(model, spec, catalog);
  bool const asks_for_stored_head =
      !spec.model.with["head"].is_null() &&
      not_stored(model, change.by_class.empty() ? change.others : change.by_class).empty();
  if (asks_for_stored_head) return;
  Value::List names(change.by_class.begin(), change.by_class.end());
  for (auto const& name : not_stored(model, change.others)) names.emplace_back(name);
  if (!model.transforms.empty()) {
    auto trained = items_of(model.transforms.fresh);
    trained.insert(trained.end(), names.begin(), names.end());
    model.transforms.fresh = Value::list(trained);
  }
  if (!model.run.empty()) names.insert(names.end(), change.old.begin(), change.old.end());
  model.new_head = Value::list(names);
  model.classes.clear();
}

/// Makes room for numbered labels, unless the spec says how many there are.
void count_numbers(ModelSource& model, ModelSpec const& spec, std::int64_t count) {
  if (!declares(model, "classes") || !spec.with["classes"].is_null()) return;
  auto const present = model_parameters(model.definition, model.with)["classes"];
  if (present.kind() == Value::Kind::integer && present.integer() >= count) return;
  model.with = model.with.with("classes", std::max<std::int64_t>(count, 2));
  model.classes.clear();
}

void take_names(ModelSource& model, Spec const& spec, std::vector<std::string> const& names) {
  bool const has_fresh = !spec.model.fresh.is_null();
  auto const unknown = std::find_if(names.begin(), names.end(), [&](auto const& name) {
    return std::find(model.classes.begin(), model.classes.end(), name) == model.classes.end();
  });
  if (unknown == names.end() && (!has_fresh || names.size() == model.classes.size())) return;
  if (!model.classes.empty() && !has_fresh) {
    throw InputError(spec.data.train.position(),
                     fmt::format("data.train has the class '{}', but the model's are {}. Spell the "
                                 "labels so or, for other classes, list its head in model.fresh.",
                                 *unknown, listing(model.classes, "and")));
  }
  model.classes = names;
  if (names.size() == 1) {
    throw InputError(
        spec.data.train.position(),
        fmt::format("every row of data.train has the class '{}'. A classifier needs two.",
                    names[0]));
  }
  if (names.empty() || !declares(model, "classes")) return;
  Value const count(std::ssize(names));
  if (auto const& given = spec.model.with["classes"]; !given.is_null() && given != count) {
    throw InputError(
        given.position(),
        fmt::format("model.with.classes is {}, but data.train has {}: {}. Leave the key out.",
                    describe(given), names.size(), listing(names, "and")));
  }
  model.with = model.with.with("classes", count);
}

}  // namespace

void choose_head(ModelSource& model, Spec const& spec, Catalog const& catalog) {
  if (model.definition.kind() != Value::Kind::map) return;
  auto const& stated = model.with["classes"];
  bool const has_other_count =
      stated.kind() == Value::Kind::integer && stated != Value(std::ssize(model.classes));
  if (has_other_count || !task_with(model, model.with, catalog)->has_classes) model.classes.clear();
  take_head(model, spec, catalog);
  auto const* const task = task_with(model, model.with, catalog);
  bool const may_lack_head =
      !task->head.empty() && !model.is_resumed && !model.folder.empty() && declares(model, "head");
  if (may_lack_head && task != task_with(model, model.stored_with, catalog))
    start_head(model, spec, catalog);
  if (!task->has_classes) return;

  auto const labels = class_labels_in(spec.data, model.classes, task);
  take_names(model, spec, labels.names);
  bool const is_untrained =
      model.folder.empty() || !model.new_head.is_null() || !spec.model.fresh.is_null();
  if (is_untrained && labels.names.empty() && labels.count > 0)
    count_numbers(model, spec.model, labels.count);
}

}  // namespace keel
