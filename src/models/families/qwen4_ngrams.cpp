#include "models/families/qwen4_ngrams.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "models/layers/indexer.h"

namespace outrider {
namespace {

constexpr int kLongestNgram = 16;
constexpr int kMostHeadsPerNgram = 64;
constexpr int kLargestTable = 1 << 30;
constexpr int kMostDilatedTaps = 64;

// Each table of each layer has the next prime for its size.
std::vector<int> table_sizes(int least, std::ptrdiff_t skipped, int count) {
  std::vector<int> sizes;
  for (int size = std::max(least, 2); std::ssize(sizes) < skipped + count; ++size) {
    int divisor = 2;
    while (divisor * divisor <= size && size % divisor != 0) ++divisor;
    if (divisor * divisor > size) sizes.push_back(size);
  }
  return {sizes.begin() + skipped, sizes.end()};
}

// One tensor, or the shards that it was cut into.
WeightSpec::Part take_tables(WeightLoader& loader, const std::string& module, std::int64_t rows, int width) {
  const auto shard_name = [&](std::size_t index) { return fmt::format("{}.shard_{}.weight", module, index); };
  if (!loader.has(shard_name(0))) return loader.take_matrix(module + ".weight", {rows, width});
  std::vector<HostTensor> shards;
  std::vector<std::size_t> starts;
  for (std::int64_t done = 0; done < rows; done += shards.back().shape[0]) {
    const HostTensor* found = loader.find(shard_name(shards.size()));
    const std::int64_t count = found != nullptr && !found->shape.empty() ? found->shape[0] : 0;
    starts.push_back(shards.empty() ? 0 : starts.back() + shards.back().bytes());
    shards.push_back(loader.take(shard_name(shards.size()), {std::min(count, rows - done), width}));
    if (shards.back().dtype != shards.front().dtype)
      fail("the shards of {} in {} differ in type; fetch them again", module, loader.origin());
  }
  HostTensor whole = shards.front();
  whole.name = module + ".weight";
  whole.shape[0] = rows;
  whole.read = [shards, starts](std::size_t offset, std::span<std::byte> target) {
    for (auto index = std::ranges::upper_bound(starts, offset) - starts.begin() - 1; !target.empty(); ++index) {
      const std::size_t within = offset - starts[index];
      const std::size_t count = std::min(target.size(), shards[index].bytes() - within);
      shards[index].read(within, target.first(count));
      target = target.subspan(count);
      offset += count;
    }
  };
  return {whole};
}

void load_tables(NgramEmbedding& block, const Settings& config, WeightLoader& loader, const std::string& module,
                 int width) {
  const std::vector<std::int64_t> sizes(block.moduli.begin(), block.moduli.end());
  std::vector<std::int64_t> offsets;
  std::int64_t rows = 0;
  for (const std::int64_t size : sizes) offsets.push_back(std::exchange(rows, rows + size));
  for (const auto& [name, values] : {std::pair("ngram_heads_vocab_sizes", sizes), {"ngram_heads_offsets", offsets}}) {
    if (loader.has(module + name) && loader.take(module + name, {std::ssize(values)}).to_integers() != values)
      fail("{}{} in {} does not follow from ngram_vocab_size_base; restore config.json", module, name, loader.origin());
  }
  const std::int64_t unit = config.size("make_ngram_vocab_size_divisible_by");
  const WeightSpec::Part all = take_tables(loader, module + "ngram_embedding", round_up(rows, unit), width);
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    WeightSpec::Part table{all.matrix.rows(offsets[i], sizes[i])};
    if (all.codes) table.codes = all.codes->rows(static_cast<int>(offsets[i]), block.moduli[i]);
    block.tables.push_back(loader.linear(WeightSpec{.parts = {std::move(table)}}));
  }
}

std::vector<std::uint64_t> take_multipliers(WeightLoader& loader, const std::string& name, int count) {
  std::vector<std::uint64_t> multipliers(count, 1);
  if (!loader.is_dummy()) std::ranges::copy(loader.take(name, {count}).to_integers(), multipliers.begin());
  return multipliers;
}

// The checkpoint has [feature][1][tap].
Buffer load_dilated_taps(WeightLoader& loader, const std::string& name, int features, int taps) {
  HostTensor weights = loader.take(name, {features, 1, taps});
  weights.shape = {features, taps};
  return upload_vector(loader.device(), weights.transposed().to_floats());
}

}  // namespace

std::optional<NgramEmbedding> load_ngram_embedding(const Settings& config, WeightLoader& loader,
                                                   const std::string& prefix, int layer, const LlamaLayerShape& shape,
                                                   int streams) {
  const std::vector<int> listed = config.integers("ple_layer_ids");
  const std::set<int> numbers(listed.begin(), listed.end());  // From 1.
  if (!numbers.contains(layer + 1)) return {};
  const int longest = bounded_size(config, "ngram_size", kLongestNgram);
  const int tables = (longest - 1) * bounded_size(config, "heads_per_ngram", kMostHeadsPerNgram);
  const int width = config.size("ple_embed_dim", shape.hidden);
  const std::vector<int> ends = config.integers(config.has("text_eos_token_id") ? "text_eos_token_id" : "eos_token_id");
  if (tables == 0 || width % tables != 0 || ends.empty()) {
    fail(
        "{} needs an eos_token_id, and a ple_embed_dim that (ngram_size - 1) * heads_per_ngram divides; restore the "
        "file",
        config.origin());
  }
  const std::string module = prefix + "ple.";
  const auto norm = [&](const char* name) {
    return loader.rms_norm(module + name, streams * shape.hidden, shape.epsilon, shape.norm_offset);
  };
  NgramEmbedding block;
  block.boundary = ends.front();
  block.multipliers = take_multipliers(loader, module + "ple_embedding.layer_multipliers", longest);
  block.moduli = table_sizes(bounded_size(config, "ngram_vocab_size_base", kLargestTable),
                             std::distance(numbers.begin(), numbers.find(layer + 1)) * tables, tables);
  load_tables(block, config, loader, module + "ple_embedding.", width / tables);
  block.key_value =
      loader.linear({{module + "key_proj", streams * shape.hidden}, {module + "value_proj", shape.hidden}}, width);
  block.hidden = shape.hidden;
  block.key_norm = norm("norm_key");
  block.query_norm = norm("norm_query");
  block.convolution_norm = norm("norm_conv");
  block.taps = bounded_size(config, "ple_conv_kernel_size", kMostDilatedTaps);
  block.convolution = load_dilated_taps(loader, module + "conv1d.weight", streams * shape.hidden, block.taps);
  block.dilation = longest;
  block.input_type = loader.precision().dtype;
  return block;
}

}  // namespace outrider
