#include "checkpoint/gguf/projector_file.h"

#include <algorithm>
#include <regex>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "checkpoint/gguf/model_file.h"
#include "checkpoint/gguf/tensor_changes.h"

namespace outrider::gguf {

struct ProjectorFile::Type {
  std::string_view name;
  std::string_view model_type;
  std::string_view text_type;  // How that of its text model begins.
  std::string_view root;       // Of the names that begin with a dot.
  // Transformers' names of modules or of tensors, as a JSON object. A # stands for a layer's number.
  std::string_view modules;
  // Undoes what the converter did to tensors, which have those names by now.
  void (*restore)(const std::string& root, TensorMap& tensors);
};

namespace {

constexpr std::string_view kSiglipModules = R"({
  "v.patch_embd": ".embeddings.patch_embedding", "v.position_embd": ".embeddings.position_embedding",
  "v.blk.#.ln1": ".encoder.layers.#.layer_norm1", "v.blk.#.ln2": ".encoder.layers.#.layer_norm2",
  "v.blk.#.attn_q": ".encoder.layers.#.self_attn.q_proj", "v.blk.#.attn_k": ".encoder.layers.#.self_attn.k_proj",
  "v.blk.#.attn_v": ".encoder.layers.#.self_attn.v_proj", "v.blk.#.attn_out": ".encoder.layers.#.self_attn.out_proj",
  "v.blk.#.ffn_up": ".encoder.layers.#.mlp.fc1", "v.blk.#.ffn_down": ".encoder.layers.#.mlp.fc2",
  "v.post_ln": ".post_layernorm", "mm.model.fc": "model.connector.modality_projection.proj",
  "mm.soft_emb_norm": "model.multi_modal_projector.mm_soft_emb_norm",
  "mm.input_projection.weight": "model.multi_modal_projector.mm_input_projection_weight"})";
constexpr std::string_view kQwenTowerModules = R"({
  "v.patch_embd": ".patch_embed.proj", "v.patch_embd.weight.1": ".patch_embed.proj.weight.1",
  "v.position_embd": ".pos_embed", "v.blk.#.ln1": ".blocks.#.norm1", "v.blk.#.ln2": ".blocks.#.norm2",
  "v.blk.#.attn_qkv": ".blocks.#.attn.qkv", "v.blk.#.attn_out": ".blocks.#.attn.proj",
  "v.blk.#.ffn_up": ".blocks.#.mlp.linear_fc1", "v.blk.#.ffn_down": ".blocks.#.mlp.linear_fc2",
  "v.post_ln": ".merger.norm", "mm.0": ".merger.linear_fc1", "mm.2": ".merger.linear_fc2",
  "v.deepstack.#.norm": ".deepstack_merger_list.#.norm", "v.deepstack.#.fc1": ".deepstack_merger_list.#.linear_fc1",
  "v.deepstack.#.fc2": ".deepstack_merger_list.#.linear_fc2"})";
constexpr std::string_view kGemma4TowerModules = R"({
  "v.patch_embd": ".patch_embedder.input_proj", "v.position_embd.weight": ".patch_embedder.position_embedding_table",
  "v.blk.#.ln1": ".encoder.layers.#.input_layernorm", "v.blk.#.ln2": ".encoder.layers.#.pre_feedforward_layernorm",
  "v.blk.#.attn_post_norm": ".encoder.layers.#.post_attention_layernorm",
  "v.blk.#.ffn_post_norm": ".encoder.layers.#.post_feedforward_layernorm",
  "v.blk.#.attn_q": ".encoder.layers.#.self_attn.q_proj", "v.blk.#.attn_k": ".encoder.layers.#.self_attn.k_proj",
  "v.blk.#.attn_v": ".encoder.layers.#.self_attn.v_proj", "v.blk.#.attn_out": ".encoder.layers.#.self_attn.o_proj",
  "v.blk.#.attn_q_norm": ".encoder.layers.#.self_attn.q_norm",
  "v.blk.#.attn_k_norm": ".encoder.layers.#.self_attn.k_norm", "v.blk.#.ffn_gate": ".encoder.layers.#.mlp.gate_proj",
  "v.blk.#.ffn_up": ".encoder.layers.#.mlp.up_proj", "v.blk.#.ffn_down": ".encoder.layers.#.mlp.down_proj",
  "v.std_bias": ".std_bias", "v.std_scale": ".std_scale",
  "mm.input_projection": "model.embed_vision.embedding_projection"})";
constexpr std::string_view kGemma4UnifiedModules = R"({
  "v.patch_embd": ".patch_dense", "v.position_embd.weight": ".pos_embedding", "v.patch_norm.1": ".patch_ln1",
  "v.patch_norm.2": ".patch_ln2", "v.patch_norm.3": ".pos_norm",
  "mm.input_projection": "model.embed_vision.embedding_projection"})";

CheckpointTensor& required(TensorMap& tensors, const std::string& name) {
  const auto found = tensors.find(name);
  if (found == tensors.end() || found->second.shape.empty() || found->second.elements() == 0)
    fail("the mmproj file lacks what was {}; download or copy it again", name);
  return found->second;
}

// Each run of `rows` x `columns` pieces is transposed.
void transpose_runs(CheckpointTensor& tensor, std::int64_t rows, std::int64_t columns, std::int64_t piece = 1) {
  const std::vector<float> stored = tensor.to_floats();
  if (rows * columns * piece == 0 || tensor.elements() % (rows * columns * piece) != 0)
    fail("tensor {} of the mmproj file has a wrong shape; download or copy it again", tensor.name);
  std::vector<float> values(stored.size());
  for (std::int64_t at = 0; at < tensor.elements() / piece; ++at) {
    const std::int64_t within = at % (rows * columns);
    const std::int64_t moved = at - within + within % columns * rows + within / columns;
    std::copy_n(stored.begin() + at * piece, piece, values.begin() + moved * piece);
  }
  tensor = HostTensor::from_floats(tensor.name, tensor.shape, values);
}

// The converter puts a patch's channels first, as a convolution has them.
void restore_pixel_order(CheckpointTensor& tensor, bool is_matrix) {
  const std::int64_t outputs = is_matrix ? tensor.shape.front() : 1;
  transpose_runs(tensor, 3, tensor.elements() / outputs / 3);
  if (is_matrix) tensor.shape = {outputs, tensor.elements() / outputs};
}

void restore_siglip(const std::string& /*root*/, TensorMap& tensors) {
  for_each_named(tensors, {"mm_soft_emb_norm"}, subtract_one);
}

// The two frames of the patches' matrix are two tensors.
void restore_qwen_tower(const std::string& root, TensorMap& tensors) {
  const std::string name = root + ".patch_embed.proj.weight";
  CheckpointTensor& matrix = required(tensors, name);
  const std::int64_t outputs = matrix.shape.front();
  std::vector<float> frames = matrix.to_floats();
  std::ranges::copy(required(tensors, name + ".1").to_floats(), std::back_inserter(frames));
  tensors.erase(name + ".1");
  matrix = HostTensor::from_floats(name, {outputs, std::ssize(frames) / outputs}, frames);
  transpose_runs(matrix, 2, 3 * outputs, matrix.shape.back() / 6);
}

void restore_gemma4_tower(const std::string& root, TensorMap& tensors) {
  restore_pixel_order(required(tensors, root + ".patch_embedder.input_proj.weight"), true);
  for_each_named(tensors, {"put_min", "put_max"}, [](CheckpointTensor& limit) {
    if (limit.elements() == 1) limit.shape.clear();
  });
}

void restore_gemma4_unified(const std::string& root, TensorMap& tensors) {
  restore_pixel_order(required(tensors, root + ".patch_dense.weight"), true);
  for (const char* name : {".patch_ln1.weight", ".patch_ln1.bias"})
    restore_pixel_order(required(tensors, root + name), false);
  CheckpointTensor& table = required(tensors, root + ".pos_embedding");
  transpose_runs(table, 2, table.shape.front() / 2, table.shape.back());
}

constexpr ProjectorFile::Type kProjectorTypes[] = {
    {"gemma3", "gemma3", "gemma3", "model.vision_tower", kSiglipModules, restore_siglip},
    {"gemma4v", "gemma4", "gemma4", "model.vision_tower", kGemma4TowerModules, restore_gemma4_tower},
    {"gemma4uv", "gemma4_unified", "gemma4", "model.vision_embedder", kGemma4UnifiedModules, restore_gemma4_unified},
    {"idefics3", "idefics3", "llama", "model.vision_model", kSiglipModules, restore_siglip},
    {"qwen3vl_merger", "qwen3_vl", "qwen3", "model.visual", kQwenTowerModules, restore_qwen_tower}};

}  // namespace

ProjectorFile::ProjectorFile(const std::filesystem::path& path)
    : header_(read_header(path)), file_(std::make_shared<const InputFile>(path)) {
  const Settings& keys = header_.metadata;
  const std::string name =
      keys.text("clip.vision.projector_type").value_or(keys.text("clip.projector_type").value_or(""));
  type_ = std::ranges::find(kProjectorTypes, name, &Type::name);
  if (type_ == std::end(kProjectorTypes))
    fail("{} has the projector type \"{}\", which is not supported", path.string(), name);
}

const TensorEntry* ProjectorFile::find(std::string_view name) const {
  const auto found = std::ranges::find(header_.tensors, name, &TensorEntry::name);
  return found == header_.tensors.end() ? nullptr : &*found;
}

// The first files of SmolVLM and Gemma 3 have the names of an MLP's two matrices the wrong way round.
bool ProjectorFile::swaps_mlp() const {
  const TensorEntry* up = find("v.blk.0.ffn_up.weight");
  return up != nullptr && up->shape.size() == 2 &&
         up->shape[1] != header_.metadata.size("clip.vision.embedding_length");
}

std::vector<int> ProjectorFile::deepstack_layers() const {
  std::vector<int> layers;
  for (int layer = 0; find(fmt::format("v.blk.{}.ln1.weight", layer)) != nullptr; ++layer) {
    if (find(fmt::format("v.deepstack.{}.norm.weight", layer)) != nullptr) layers.push_back(layer);
  }
  return layers;
}

Settings ProjectorFile::config(const Settings& text_config) const {
  const Settings& keys = header_.metadata;
  const auto key = [&](const char* name) { return keys.json().value(std::string("clip.vision.") + name, Json()); };
  const auto side = [&](const char* tensor, std::size_t dimension) {
    const TensorEntry* entry = find(tensor);
    return entry != nullptr && dimension < entry->shape.size() ? entry->shape[dimension] : 1;
  };
  if (!text_config.text("model_type").value_or("").starts_with(type_->text_type) ||
      (type_->name == "qwen3vl_merger" && !text_config.has("mrope_section") && !text_config.has("text_config")))
    fail("{} is the projector of another family of models", keys.origin());

  const int hidden = keys.size("clip.vision.embedding_length");
  const int heads = std::max(keys.integer("clip.vision.attention.head_count").value_or(1), 1);
  const int patch = keys.size("clip.vision.patch_size");
  const int image = keys.size("clip.vision.image_size");
  const int scale = keys.size("clip.vision.projector.scale_factor", 4);
  const std::int64_t head_dim = side("v.blk.0.attn_q_norm.weight", 0);
  const Json tower{{"hidden_size", hidden},
                   {"mm_embed_dim", hidden},
                   {"intermediate_size", side("v.blk.0.ffn_up.weight", swaps_mlp() ? 1 : 0)},
                   {"num_hidden_layers", key("block_count")},
                   {"depth", key("block_count")},
                   {"num_attention_heads", heads},
                   {"num_heads", heads},
                   {"head_dim", head_dim},
                   {"num_key_value_heads", side("v.blk.0.attn_k.weight", 0) / std::max<std::int64_t>(head_dim, 1)},
                   {"patch_size", patch},
                   {"image_size", image},
                   {"layer_norm_eps", key("attention.layer_norm_epsilon")},
                   {"spatial_merge_size", keys.size("clip.vision.spatial_merge_size", 2)},
                   {"num_position_embeddings", side("v.position_embd.weight", 0)},
                   {"position_embedding_size", side("v.position_embd.weight", 1)},
                   {"mm_posemb_size", side("v.position_embd.weight", 1)},
                   {"deepstack_visual_indexes", deepstack_layers()},
                   {"standardize", find("v.std_bias") != nullptr},
                   {"use_clipped_linears", find("v.blk.0.attn_q.input_max") != nullptr}};
  const Json processor{{"image_mean", key("image_mean")},
                       {"image_std", key("image_std")},
                       {"min_pixels", key("image_min_pixels")},
                       {"max_pixels", key("image_max_pixels")},
                       {"size", {{"longest_edge", key("preproc_image_size")}}}};
  const std::int64_t tokens_a_side = image / patch / scale;
  return {Json{{"model_type", type_->model_type},
               {"vision_config", tower},
               {"image_processor", processor},
               {"scale_factor", scale},
               {"mm_tokens_per_image", tokens_a_side * tokens_a_side}},
          keys.origin()};
}

TensorMap ProjectorFile::tensors() const {
  static const std::regex kLayered(R"((v\.(blk|deepstack)\.)([0-9]{1,6})(\..*))");
  const Settings modules = Settings::parse(type_->modules, "");
  const std::vector<int> deepstack = deepstack_layers();

  TensorMap tensors;
  for (const TensorEntry& entry : header_.tensors) {
    if (entry.name.starts_with("a.") || entry.name.starts_with("mm.a.")) continue;  // For sound.
    std::smatch parts;
    std::string pattern = entry.name;
    int layer = 0;
    if (std::regex_match(entry.name, parts, kLayered)) {
      pattern = parts.str(1) + '#' + parts.str(4);
      layer = std::stoi(parts.str(3));
      if (parts.str(2) == "deepstack")
        layer = static_cast<int>(std::ranges::find(deepstack, layer) - deepstack.begin());
    }
    const std::size_t cut = modules.has(pattern) ? pattern.size() : std::min(pattern.rfind('.'), pattern.size());
    std::string module = pattern.substr(0, cut);
    if (swaps_mlp() && module.starts_with("v.blk.#.ffn_"))
      module = module.ends_with("up") ? "v.blk.#.ffn_down" : "v.blk.#.ffn_up";

    std::string name = modules.text(module).value_or(module);
    if (const std::size_t at = name.find('#'); at != std::string::npos) name.replace(at, 1, std::to_string(layer));
    // Gemma 4 wraps its layers' matrices, for the sake of their limits.
    if (type_->name == "gemma4v" && name.starts_with(".encoder") && name.ends_with("_proj") &&
        pattern.ends_with(".weight"))
      name += ".linear";
    name = (name.starts_with('.') ? std::string(type_->root) : "") + name + pattern.substr(cut);
    tensors.emplace(name, open_entry(file_, entry, name));
  }
  type_->restore(std::string(type_->root), tensors);
  return tensors;
}

}  // namespace outrider::gguf
