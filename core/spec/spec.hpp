#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "spec/catalog.hpp"

namespace keel {

struct ModelSpec {
  Value from;   // a name in models/, or an absolute path
  Value with;   // a map
  Value fresh;  // patterns, or null
  /// The options of each transform, by its name. Those that are off by default, and off, are left
  /// out, so that the records of runs from before they existed stay equal.
  Value transforms = Value::map({});
  Value base = {};  // like `from`; an adapter's, or null
};

/// Paths inside these values are absolute.
struct DataSpec {
  Value train;
  Value valid;
  Value tokenizer;
  Value chat_format;
  std::optional<std::int64_t> seq_len;
  bool shuffle = true;
  std::filesystem::path cache;
  Value columns = {};  // a map from Keel's field to the file's, or null
  Value date = {};     // for chat templates, as YYYY-MM-DD; null for the default
  bool pack = true;
  std::optional<bool> documents = {};    // unset: as suits each source
  Value chat_template_kwargs = {};       // a map, or null
  std::vector<std::string> ignore = {};  // fields of a row that may go unused
  std::int64_t cache_limit = std::int64_t{32} << 30;
  bool holds_out_end = false;  // whether a fraction in `valid` is the end of `train`, or a sample
  bool join_rows = true;       // whether rows of text run on into windows of seq_len
};

struct TrainSpec {
  std::optional<std::int64_t> steps;  // exactly one of steps and epochs is set
  std::optional<double> epochs;
  std::int64_t batch = 1;
  std::optional<std::int64_t> micro_batch;
  DType precision = DType::f32;
  bool tf32 = false;
  std::uint64_t seed = 0;
  std::optional<std::int64_t> stop_at;
  std::optional<double> time_limit;  // seconds
  double watchdog = 0;               // seconds; 0 for no limit
  bool fast_attention = false;
  bool same_bits = false;
  std::int64_t leaf = 1;  // under same_bits, what stands in for micro_batch
};

/// A plugin with its resolved options.
template <class Def>
struct Chosen {
  Def const* def = nullptr;
  Value options;
};

struct ScheduleSpec {
  enum class Kind { constant, linear, cosine, wsd };
  Kind kind = Kind::constant;
  double warmup = 0;  // steps or, below 1, a share of them
  double min_lr = 0;
  double decay = 0;  // of wsd; like warmup
};

/// Where several groups match a parameter, each key comes from the last group that sets it.
struct GroupSpec {
  Value match;  // patterns
  std::optional<double> lr_ratio;
  std::optional<double> weight_decay;
  std::optional<bool> frozen;
  std::optional<std::string> color;
  std::optional<Chosen<OptimizerDef>> optimizer;
};

struct OptimizerSpec {
  Chosen<OptimizerDef> rule;
  double lr = 1e-3;
  std::optional<double> weight_decay;  // unset: each optimizer's own default
  std::optional<double> clip_norm;
  ScheduleSpec schedule;
  std::vector<GroupSpec> groups;
  Space offload = Space::device;
  std::int64_t resident = 0;
  bool encodes_state = false;
};

struct RecomputeSpec {
  Chosen<RecomputeDef> strategy;
  Space offload = Space::device;
  std::string partition;  // the mesh axis; empty for none
};

struct OutputSpec {
  std::filesystem::path dir;
  std::optional<std::int64_t> checkpoint_steps;
  std::optional<double> checkpoint_seconds;
  std::optional<double> checkpoint_share;  // of the run's time; one of these three is set
  std::int64_t keep_checkpoints = 3;
  std::optional<std::int64_t> eval_every;
  std::optional<std::int64_t> eval_batches;
  std::filesystem::path scratch;
  std::string keep_best;  // a figure of the evaluation; empty for none
  bool background_save = false;
};

struct Spec {
  ModelSpec model;
  DataSpec data;
  Chosen<ObjectiveDef> objective;  // unset for the model's own task
  TrainSpec train;
  OptimizerSpec optimizer;
  RecomputeSpec recompute;
  /// Always includes `data`. The one whose `degree` is null takes the ranks that are left over.
  std::vector<Chosen<LayoutDef>> parallel;
  OutputSpec output;
  /// The whole spec with positions, defaults filled in and paths absolute. It reads back as itself.
  Value resolved;
};

}  // namespace keel
