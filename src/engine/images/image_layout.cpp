// The sizes are worked out as in Transformers, down to its order of rounding.
#include "engine/images/image_layout.h"

#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/rounding.h"

namespace outrider {
namespace {

using media::Size;
using VisionKind = VisionConfig::Kind;

constexpr int kMostSoftTokens = 1120;
constexpr int kMostAspectRatio = 200;
constexpr int kMostIdeficsSide = 4096;
constexpr int kMostCrops = 64;

// As the published models have them.
constexpr std::string_view kCommonImageDefaults =
    R"({"image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5], "resample": 3, "do_normalize": true, "do_rescale": true, "do_resize": true})";
constexpr std::string_view kGemma3ImageDefaults = R"({
  "resample": 2, "pan_and_scan_min_crop_size": 256, "pan_and_scan_max_num_crops": 4,
  "pan_and_scan_min_ratio_to_activate": 1.2})";
constexpr std::string_view kGemma4ImageDefaults = R"({"do_normalize": false, "max_soft_tokens": 280})";
constexpr std::string_view kIdeficsImageDefaults = R"({"resample": 1, "do_image_splitting": true})";
constexpr std::string_view kQwenImageDefaults = R"({"size.shortest_edge": 65536, "size.longest_edge": 16777216})";

int whole_part(double value) { return static_cast<int>(std::clamp(value, 0.0, 1e9)); }
double aspect_of(Size size) { return static_cast<double>(size.width) / size.height; }
Size transposed(Size size) { return {size.height, size.width}; }
Size tower_square(const VisionConfig& vision) {
  return {vision.tower.size("image_size"), vision.tower.size("image_size")};
}

ImageLayout one_tile(Size original, Size size, std::string text) {
  return {.tiles = {{{0, 0, original}, size}}, .text = std::move(text)};
}

Size qwen_size(Size size, int unit, const Settings& settings) {
  if (std::max(aspect_of(size), aspect_of(transposed(size))) > kMostAspectRatio)
    fail("one side is over {} times the other, which this model does not take", kMostAspectRatio);
  const auto scaled = [&](const auto& units) {
    return Size{std::max(whole_part(units(size.width)), 1) * unit, std::max(whole_part(units(size.height)), 1) * unit};
  };
  const Size nearest = scaled([&](double side) { return std::nearbyint(side / unit); });
  if (!settings.is_set("do_resize")) return nearest;
  const auto area = static_cast<double>(size.area());
  const double most = settings.size("size.longest_edge");
  const double least = settings.size("size.shortest_edge");
  const bool vanishes = 2 * std::min(size.width, size.height) <= unit;
  const double rounded = vanishes ? 0 : static_cast<double>(nearest.area());
  if (rounded > most) return scaled([&](double side) { return std::floor(side / std::sqrt(area / most) / unit); });
  if (rounded < least) return scaled([&](double side) { return std::ceil(side * std::sqrt(least / area) / unit); });
  return nearest;
}

int soft_tokens(const Settings& settings) {
  const int tokens = settings.size("max_soft_tokens");
  if (tokens > kMostSoftTokens) fail("max_soft_tokens may be at most {}", kMostSoftTokens);
  return tokens;
}

Size gemma4_size(Size size, int unit, const Settings& settings) {
  const int tokens = soft_tokens(settings);
  const double factor = std::sqrt(1.0 * tokens * unit * unit / static_cast<double>(size.area()));
  Size units{whole_part(factor * size.width / unit), whole_part(factor * size.height / unit)};
  if (units.height == 0) units = {std::clamp(size.width / size.height, 1, tokens), 1};
  if (units.width == 0) units = {1, std::clamp(size.height / size.width, 1, tokens)};
  return {units.width * unit, units.height * unit};
}

// Pan and scan adds crops along the longer side.
ImageLayout gemma3_layout(const VisionConfig& vision, const ImageTokens& tokens, const Settings& settings, Size size) {
  const std::string one = "\n\n" + tokens.begin + tokens.filler + tokens.end + "\n\n";
  ImageLayout layout = one_tile(size, tower_square(vision), one);
  const bool is_wide = size.width >= size.height;
  const Size wide = is_wide ? size : transposed(size);
  if (!settings.is_set("do_pan_and_scan") || aspect_of(wide) < settings.positive("pan_and_scan_min_ratio_to_activate"))
    return layout;
  const int least = settings.size("pan_and_scan_min_crop_size");
  const int crops = std::min({std::max(2, std::min(wide.width / least, whole_part(aspect_of(wide) + 0.5))),
                              settings.size("pan_and_scan_max_num_crops"), kMostCrops});
  const int length = divide_up(wide.width, crops);
  if (std::min(length, wide.height) < least) return layout;

  layout.text = "Here is the original image " + one + " and here are some crops to help you see better";
  for (int first = 0; first < wide.width; first += length) {
    const Size crop{std::min(length, wide.width - first), wide.height};
    layout.tiles.push_back(
        {is_wide ? media::Box{first, 0, crop} : media::Box{0, first, transposed(crop)}, tower_square(vision)});
    layout.text += ' ' + one;
  }
  return layout;
}

// The longer side becomes `length`, and the other what `adjust` makes of its share.
template <typename Adjust>
Size with_longer_side(Size size, int length, const Adjust& adjust) {
  if (size.width >= size.height) return {length, std::max(adjust(whole_part(length / aspect_of(size))), 1)};
  return {std::max(adjust(whole_part(length * aspect_of(size))), 1), length};
}

ImageLayout idefics3_layout(const VisionConfig& vision, const ImageTokens& tokens, const Settings& settings,
                            Size size) {
  const Size square = tower_square(vision);
  const int side = square.width;
  if (settings.size("max_image_size.longest_edge", side) != side) fail("max_image_size must be the tower's, {}", side);
  ImageLayout layout;
  if (settings.is_set("do_resize")) {
    const int length = settings.size("size.longest_edge", 4 * side);
    size = with_longer_side(size, length, [](int other) { return round_up(other, 2); });
    if (length > kMostIdeficsSide) size = with_longer_side(size, kMostIdeficsSide, std::identity());
    layout.resizes.push_back(size);
  }
  if (settings.is_set("do_image_splitting")) {
    size = with_longer_side(size, round_up(std::max(size.width, size.height), side),
                            [&](int other) { return round_up(std::max(other, 1), side); });
    layout.resizes.push_back(size);
    for (int row = 0; size != square && row < size.height / side; ++row) {
      for (int column = 0; column < size.width / side; ++column) {
        layout.tiles.push_back({{column * side, row * side, square}, square});
        layout.text += fmt::format("{}<row_{}_col_{}>{}", tokens.begin, row + 1, column + 1, tokens.filler);
      }
      layout.text += '\n';
    }
  }
  if (!layout.tiles.empty()) layout.text += '\n';
  layout.tiles.push_back({{0, 0, size}, square});
  layout.text += tokens.begin + "<global-img>" + tokens.filler + tokens.end;
  return layout;
}

// The one whose id the config has under one of the keys, or else the first of the names that the tokenizer has.
std::string special_piece(const Settings& config, const Tokenizer& tokenizer, const std::string& key,
                          std::initializer_list<std::string_view> names) {
  const std::optional<int> id = config.integer(config.has(key + "_id") ? key + "_id" : key + "_index");
  for (const std::string_view name : names) {
    const std::string_view piece = id ? tokenizer.piece(*id) : name;
    const std::optional<TokenId> token = tokenizer.find(piece);
    if (token && tokenizer.encode(piece, false) == std::vector{*token} && tokenizer.is_special(*token))
      return std::string(piece);
  }
  fail("the tokenizer has no special token for {}, such as {}", key, *names.begin());
}

}  // namespace

std::int64_t ImageLayout::most_pixels(Size original) const {
  const int width = (resizes.empty() ? tiles.front().size : resizes.front()).width;
  return Size{std::max(original.width, width), original.height}.area();
}

ImageTokens::ImageTokens(const VisionConfig& vision, const Tokenizer& tokenizer) {
  const auto piece = [&](const char* key, std::initializer_list<std::string_view> names) {
    return special_piece(vision.outer, tokenizer, key, names);
  };
  if (vision.kind == VisionKind::kQwen3Vl) {
    placeholder = filler = piece("image_token", {"<|image_pad|>"});
    before = piece("vision_start_token", {"<|vision_start|>"});
    after = piece("vision_end_token", {"<|vision_end|>"});
  } else if (vision.kind == VisionKind::kIdefics3) {
    placeholder = filler = piece("image_token", {"<image>"});
    begin = end = "<fake_token_around_image>";
  } else {
    // The first GGUF files of Gemma 3 lack its filler, and any will do.
    filler = piece("image_token", {"<|image|>", "<image_soft_token>", "<pad>"});
    begin = piece("boi_token", {"<|image>", "<start_of_image>"});
    end = piece("eoi_token", {"<image|>", "<end_of_image>"});
    placeholder = vision.kind == VisionKind::kGemma3 ? begin : filler;
  }
  filler_id = tokenizer.find(filler).value();
}

Settings default_image_settings(const VisionConfig& vision) {
  constexpr std::array kOwn{kGemma3ImageDefaults, kGemma4ImageDefaults, kGemma4ImageDefaults, kIdeficsImageDefaults,
                            kQwenImageDefaults};
  return Settings::parse(kCommonImageDefaults, "")
      .patched(Settings::parse(kOwn.at(static_cast<std::size_t>(vision.kind)), ""));
}

Settings amend_image_settings(const Settings& settings, const Settings& changes) {
  Json all = settings.json();
  const Settings own = changes.patched(changes.child("images_kwargs").value_or(Settings()));
  for (const std::string& key : own.keys()) {
    if (own.has(key)) all[key] = own.json().at(key);
  }
  for (const char* name : {"size", "max_image_size"}) {
    const Settings object = own.is_object(name) ? *own.child(name) : Settings();
    for (const char* edge : {"shortest_edge", "longest_edge"}) {
      if (object.has(edge)) all[fmt::format("{}.{}", name, edge)] = object.size(edge);
    }
  }
  if (own.has("min_pixels")) all["size.shortest_edge"] = own.size("min_pixels");
  if (own.has("max_pixels")) all["size.longest_edge"] = own.size("max_pixels");
  return {std::move(all), changes.origin()};
}

int most_tile_tokens(const VisionConfig& vision, const Settings& settings) {
  const double token_area = vision.token_side() * vision.token_side();
  if (vision.kind == VisionKind::kGemma3 || vision.kind == VisionKind::kIdefics3)
    return whole_part(static_cast<double>(tower_square(vision).area()) / token_area);
  if (vision.kind != VisionKind::kQwen3Vl) return std::max(soft_tokens(settings), kMostSoftTokens);
  // Rounding a side up to a whole token adds most to the narrowest image.
  const double most = settings.size("size.longest_edge") / token_area;
  const double least = settings.size("size.shortest_edge") / token_area;
  const auto longest_side = [](double tokens) { return std::sqrt(tokens * kMostAspectRatio); };
  return whole_part(std::max({most, longest_side(most), least + 2 * longest_side(least) + 1}));
}

ImageLayout lay_out_image(const VisionConfig& vision, const ImageTokens& tokens, const Settings& settings, Size size) {
  if (vision.kind == VisionKind::kGemma3) return gemma3_layout(vision, tokens, settings, size);
  if (vision.kind == VisionKind::kIdefics3) return idefics3_layout(vision, tokens, settings, size);
  const auto choose_size = vision.kind == VisionKind::kQwen3Vl ? qwen_size : gemma4_size;
  return one_tile(size, choose_size(size, vision.token_side(), settings), tokens.begin + tokens.filler + tokens.end);
}

}  // namespace outrider
