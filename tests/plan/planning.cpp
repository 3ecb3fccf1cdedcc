#include "planning.hpp"

#include "../support/temp_dir.hpp"

namespace keel::test {

TrainerSetup small_llama(std::vector<std::string> const& overrides) {
  return {R"(
model: {from: llama, with: {vocab: 50, hidden: 32, layers: 4, heads: 8, kv_heads: 4, ffn: 44}}
data: {train: {random: 100}, seq_len: 12}
train: {steps: 10, batch: 4}
optimizer: {name: sgd, lr: 0.1}
)",
          overrides};
}

Job job_of(TrainerSetup const& setup, int ranks) {
  TempDir const dir;
  auto overrides = setup.overrides;
  if (!setup.model.empty())
    overrides.push_back("model.from=" + dir.write("model.yaml", setup.model).string());
  // A job points into its catalog, so catalogs with a test's own plugins have to stay.
  static std::vector<std::shared_ptr<Catalog const>> extended;
  auto catalog = shared_catalog();
  if (setup.extend) {
    auto copy = std::make_shared<Catalog>(*catalog);
    setup.extend(*copy);
    catalog = extended.emplace_back(std::move(copy));
  }
  auto job = Experiment(parse_spec(setup.spec, source_dir() / "test.yaml", overrides), catalog)
                 .job(ranks, {});
  if (setup.adjust) setup.adjust(job);
  return job;
}

Traffic total_traffic(RankSummary const& rank, std::string const& kind, std::string const& prefix) {
  Traffic total;
  for (auto const& row : rank.traffic) {
    if (row.kind != kind || !row.label.starts_with(prefix)) continue;
    total.calls += row.calls;
    total.sent_bytes += row.sent_bytes;
  }
  return total;
}

}  // namespace keel::test
