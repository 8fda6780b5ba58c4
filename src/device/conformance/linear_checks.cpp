#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "device/conformance/checks.h"
#include "device/conformance/storage.h"

namespace outrider::conformance {
namespace {

void formats(Trial& trial) {
  const int inputs = trial.is_short() ? 72 : 200;
  const Matrix input = trial.random(trial.is_short() ? 70 : 31, inputs);
  const Matrix matrix = trial.random(trial.is_short() ? 20 : 71, inputs);
  const int cut = matrix.count * 5 / 8;
  const Matrix expected = product(input, matrix);
  for (const Storage& storage : trial.is_short() ? std::span<const Storage>(kUsualStorages) : kAllStorages) {
    trial.about(storage.name());
    const auto weight = storage.load(
        trial.device(), {{matrix.slice(0, cut).tensor()}, {matrix.slice(cut, matrix.count - cut).tensor()}});
    const Matrix output = trial.multiply(trial.peer(), {.weight = weight.get()}, input);
    trial.expect_close("the product", output, expected, storage.tolerance());
    trial.expect_close("the product by the kept matrix", output, product(input, read_weight(trial, *weight)),
                       storage.arithmetic_tolerance());
    trial.expect_same("a row alone", trial.multiply(trial.device(), {.weight = weight.get()}, input.slice(30, 1)),
                      output.slice(30, 1));
  }
}

void shapes(Trial& trial) {
  struct Shape {
    int rows;
    int inputs;
    int outputs;
  };
  for (const auto [rows, inputs, outputs] :
       {Shape{40, 1, 1}, Shape{3, 7, 300}, Shape{17, 520, 19}, Shape{130, 33, 131}, Shape{30, 4500, 9}}) {
    const Matrix input = trial.random(rows, inputs);
    const Matrix matrix = trial.random(outputs, inputs);
    for (const Storage& storage : kUsualStorages) {
      trial.about(fmt::format("{}, {} rows, {} inputs, {} outputs", storage.name(), rows, inputs, outputs));
      const auto weight = storage.load(trial.device(), {{matrix.tensor()}});
      const LinearOp op{.weight = weight.get()};
      const Matrix output = trial.multiply(trial.device(), op, input, Layout::kSkewed);
      trial.expect_close("the product", output, product(input, read_weight(trial, *weight)),
                         storage.arithmetic_tolerance());
      trial.expect_same("a row alone", trial.multiply(trial.device(), op, input.slice(rows - 1, 1)),
                        output.slice(rows - 1, 1));
    }
  }
}

// The sizes lie on both sides of those at which a device is likely to change kernels.
void batches(Trial& trial) {
  const Matrix input = trial.random(300, 136);
  const Matrix gate = trial.random(21, 136, 0.1F);
  const Matrix value = trial.random(21, 136);
  for (const Storage& storage : kAllStorages) {
    const auto weight = storage.load(trial.device(), {{gate.tensor()}, {value.tensor()}}, true);
    const LinearOp op{.norm = NormOp{.epsilon = 1e-5F}, .weight = weight.get(), .activation = Activation::kSilu};
    const Matrix together = trial.multiply(trial.peer(), op, input);
    int row = 0;
    for (const int count : {1, 2, 3, 4, 5, 6, 8, 10, 16, 17, 33, 65, 130}) {
      trial.about(fmt::format("{}, {} rows", storage.name(), count));
      trial.expect_same("a part of the batch", trial.multiply(trial.device(), op, input.slice(row, count)),
                        together.slice(row, count));
      row += count;
    }
  }
}

// A GPU takes its largest tiles only for a product that fills it with them. Its memory is the one hint of its size.
void check_large_product(Trial& trial, std::span<const Storage> storages, int inputs) {
  const DeviceMemory memory = trial.device().memory();
  const int outputs = memory.is_host ? 140 : static_cast<int>(std::clamp<std::int64_t>(memory.limit >> 22, 140, 2560));
  const Matrix input = trial.random(memory.is_host ? 140 : 1100, inputs);
  const Matrix matrix = trial.random(outputs - 3, inputs);
  std::vector<int> sampled;
  for (int row = input.count - 1; row >= 0; row -= 23) sampled.push_back(row);
  const Matrix few = input.gathered(sampled);
  const Matrix expected = product(few, matrix);
  for (const Storage& storage : storages) {
    trial.about(fmt::format("{}, {} inputs, {} outputs", storage.name(), inputs, matrix.count));
    const auto weight = storage.load(trial.device(), {{matrix.tensor()}});
    const Matrix output = trial.multiply(trial.peer(), {.weight = weight.get()}, input).gathered(sampled);
    trial.expect_close("some rows", output, expected, storage.tolerance());
    trial.expect_same("those rows alone", trial.multiply(trial.device(), {.weight = weight.get()}, few), output);
  }
}

void large_products(Trial& trial) {
  if (trial.is_short()) return check_large_product(trial, std::array{kBFloats, kNibbles}, 64);
  check_large_product(trial, kAllStorages, 72);
  check_large_product(trial, std::array{kBFloats}, 600);
}

// A GPU divides a long sum among blocks if there are few rows, as in every step of decoding, and never for 257. Each
// round has new inputs, so that what an earlier one left behind would show.
void split_sums(Trial& trial) {
  constexpr int kRows = 40;
  const Matrix input = trial.random(257, trial.is_short() ? 1030 : 1500);
  const Matrix matrix = trial.random(trial.is_short() ? 70 : 140, input.width);
  const Matrix expected = product(input.slice(0, 4), matrix);
  for (const Storage& storage : {kBFloats, kNibbles}) {
    trial.about(storage.name());
    const auto weight = storage.load(trial.device(), {{matrix.tensor()}});
    const LinearOp op{.weight = weight.get()};
    const Matrix unsplit = trial.multiply(trial.peer(), op, input);
    trial.expect_close("the product", unsplit.slice(0, 4), expected, storage.tolerance());
    for (int round = 0; round < (trial.is_short() ? 2 : 5); ++round) {
      for (const int count : {kRows, 1}) {
        const int first = round * (kRows + 1) + count;
        trial.expect_same(count == 1 ? "a row alone" : "a part of the batch",
                          trial.multiply(trial.device(), op, input.slice(first, count)), unsplit.slice(first, count));
      }
    }
  }
}

// A GPU may round the inputs of FP8 weights to that type too. These lose nothing by it, whatever their rows' scales.
void float8(Trial& trial) {
  const int inputs = trial.is_short() ? 128 : 1100;
  const Matrix input = coarsened(trial.random(trial.is_short() ? 20 : 200, inputs));
  const auto weight = kFloat8s.load(trial.device(), {{trial.random(trial.is_short() ? 60 : 250, inputs).tensor()}});
  const LinearOp op{.weight = weight.get()};
  const Matrix together = trial.multiply(trial.peer(), op, input, Layout::kSkewed);
  trial.expect_close("the product", together, product(input, read_weight(trial, *weight)),
                     tolerance_of(DType::kFloat16));
  for (const int count : {1, 9}) {
    const Matrix part = trial.multiply(trial.device(), op, input.slice(count, count).scaled(0x1p20F));
    trial.expect_same("a larger part of the batch", part.scaled(0x1p-20F), together.slice(count, count));
  }
}

// A GPU's product may narrow aligned rows itself, and leave others to a kernel of their own.
void alignments(Trial& trial) {
  for (const Storage& storage : {kHalves, kNibbles, kFloat8s}) {
    const auto weight = storage.load(trial.device(), {{trial.random(70, 1100).tensor()}});
    for (const int rows : {1, 37}) {
      trial.about(fmt::format("{}, {} rows", storage.name(), rows));
      const Matrix input = trial.random(rows, 1100) * trial.random(rows, 1100, 1e6F);
      const LinearOp op{.weight = weight.get()};
      trial.expect_same("the product", trial.multiply(trial.device(), op, input),
                        trial.multiply(trial.device(), op, input, Layout::kSkewed));
      if (trial.is_short()) break;
    }
  }
}

// The product before this one may round its outputs to the type that the device asks for, and nothing more is lost.
void narrow_rows(Trial& trial) {
  constexpr int kInner = 200;
  const auto first = kBFloats.load(trial.device(), {{trial.random(kInner, 64).tensor()}});
  for (const Storage& storage : {kBFloats, kHalves, kNibbles, kFloat8s}) {
    const WeightSpec spec{{{trial.random(70, kInner).tensor()}}, false, storage.dtype, storage.blocks};
    const auto second = trial.device().load_weight(spec);
    const DType type = trial.device().input_type(spec);
    for (const int rows : {1, 37, 300}) {
      trial.about(fmt::format("{}, {} rows", storage.name(), rows));
      const Matrix input = trial.random(rows, 64, 1e6F);
      Matrix rounded = trial.multiply(trial.device(), {.weight = first.get()}, input);
      if (type == DType::kBFloat16) {
        for (float& value : rounded.values) value = from_bfloat16(to_bfloat16(value));
      }
      const Placed placed = trial.place(input);
      const Placed room = trial.blank(rows, kInner);
      const Placed output = trial.blank(rows, second->outputs);
      Rows inner = room.rows;
      inner.type = type;
      trial.device().run(LinearOp{.input = placed.rows, .weight = first.get(), .output = inner});
      trial.device().run(LinearOp{.input = inner, .weight = second.get(), .output = output.rows});
      trial.expect_same("the second product", trial.read(output),
                        trial.multiply(trial.device(), {.weight = second.get()}, rounded));
      if (trial.is_short()) break;
    }
  }
}

void epilogue(Trial& trial) {
  const Matrix input = trial.random(3, 50);
  const Matrix gate = trial.random(37, 50, 0.15F);
  const Matrix value = trial.random(37, 50);
  const Matrix bias = trial.random(1, 37);
  const Matrix gain = trial.random(2, 50);
  const Placed gains = trial.place(gain);
  const Matrix start = trial.random(3, 37);
  for (const Storage& storage : {kFloats, kBFloats, kBytes}) {
    for (const bool gated : {true, false}) {
      std::vector<WeightSpec::Part> parts{{gate.tensor(), bias.vector()}};
      if (gated) parts.push_back({value.tensor()});
      const auto weight = storage.load(trial.device(), parts, gated);
      for (const Activation activation :
           {Activation::kNone, Activation::kRelu, Activation::kSilu, Activation::kGelu, Activation::kGeluTanh}) {
        trial.about(
            fmt::format("{}, activation {}{}", storage.name(), static_cast<int>(activation), gated ? ", gated" : ""));
        const bool centered = activation != Activation::kSilu;
        const Matrix normed = normalized(input, 0.5F, centered) * gain.slice(0, 1) + gain.slice(1, 1);
        Matrix expected = activated(product(normed, gate) + bias, activation);
        if (gated) expected = expected * product(normed, value);
        const Placed output = trial.place(start, Layout::kSkewed);
        trial.device().run(LinearOp{trial.place(input).rows,
                                    NormOp{gains.rows.row(0), gains.rows.row(1), 0.5F, centered}, weight.get(),
                                    activation, true, output.rows});
        trial.expect_close("the result", trial.read(output), start + expected, storage.tolerance());
      }
    }
  }
}

void cap(Trial& trial) {
  constexpr float kCap = 3;
  const Matrix input = trial.random(3, 50);
  const Matrix matrix = trial.random(37, 50);
  Matrix expected = product(input, matrix);
  for (float& value : expected.values) value = kCap * std::tanh(value / kCap);
  const auto weight = kFloats.load(trial.device(), {{matrix.tensor()}});
  trial.expect_close("the result", trial.multiply(trial.device(), {.weight = weight.get(), .cap = kCap}, input),
                     expected, kFloats.tolerance());
}

void in_place(Trial& trial) {
  const Matrix matrix = trial.random(150, 150);
  for (const Storage& storage : {kFloats, kBFloats, kNibbles}) {
    const auto weight = storage.load(trial.device(), {{matrix.tensor()}});
    for (const int rows : {2, 40}) {
      trial.about(fmt::format("{}, {} rows", storage.name(), rows));
      const Matrix input = trial.random(rows, 150);
      const Placed apart = trial.place(input);
      const Placed both = trial.place(input);
      trial.device().run(
          LinearOp{.input = both.rows, .weight = weight.get(), .accumulate = true, .output = apart.rows});
      trial.device().run(LinearOp{.input = both.rows, .weight = weight.get(), .accumulate = true, .output = both.rows});
      trial.expect_same("the result", trial.read(both), trial.read(apart));
    }
  }
}

void not_finite_inputs(Trial& trial) {
  Matrix input = trial.random(3, 64);
  input.at(0, 7) = std::numeric_limits<float>::quiet_NaN();
  input.at(2, 9) = std::numeric_limits<float>::infinity();
  for (const Storage& storage : kAllStorages) {
    trial.about(storage.name());
    const auto weight = storage.load(trial.device(), {{trial.random(1, 64).tensor()}});
    const std::vector<float> output = trial.multiply(trial.device(), {.weight = weight.get()}, input).values;
    trial.expect(!std::isfinite(output[0]) && std::isfinite(output[1]) && !std::isfinite(output[2]),
                 fmt::format("only the second of {}, {} and {} should be finite", output[0], output[1], output[2]));
  }
}

// Gemma 3's activations pass the range of float16, in which a GPU multiplies quantized weights.
void magnitudes(Trial& trial) {
  const Matrix row = trial.random(1, 96);
  const Matrix matrix = trial.random(40, row.width);
  const std::array factors{0x1p20F, 1.0F, 0x1p-30F};
  Matrix input(0, row.width);
  for (const float factor : factors) input.append(row.scaled(factor));
  for (const Storage& storage : {kBFloats, kBytes, kNibbles}) {
    const auto weight = storage.load(trial.device(), {{matrix.tensor()}});
    const Matrix expected = product(row, read_weight(trial, *weight));
    const Matrix output = trial.multiply(trial.device(), {.weight = weight.get()}, input);
    for (int index = 0; index < input.count; ++index) {
      trial.about(fmt::format("{}, inputs of about {}", storage.name(), factors[index]));
      trial.expect_close("the product", output.slice(index, 1).scaled(1 / factors[index]), expected,
                         storage.arithmetic_tolerance());
    }
  }
}

void per_head(Trial& trial) {
  struct Case {
    Storage storage;
    PerHead blocks;
    int inputs;
    int outputs;
    int rows;
  };
  for (const auto& [storage, blocks, inputs, outputs, rows] :
       {Case{kFloats, {5, 6}, 20, 70, 19}, Case{kBFloats, {3, 64}, 128, 512, 3}, Case{kHalves, {2, 0}, 40, 9, 270},
        Case{kBytes, {2, 1}, 96, 16, 5}}) {
    trial.about(fmt::format("{}, {} heads of {} x {}", storage.name(), blocks.heads, outputs, inputs));
    const Matrix matrix = trial.random(blocks.heads * outputs, inputs);
    const Matrix bias = trial.random(1, matrix.count, 5);
    const auto weight = trial.device().load_weight({.parts = {{matrix.tensor(), bias.vector()}},
                                                    .dtype = storage.dtype,
                                                    .blocks = storage.blocks,
                                                    .split = {Split::Kind::kOutputs},
                                                    .per_head = blocks});
    const int stride = inputs + blocks.carried;
    const Matrix input = trial.random(rows, blocks.heads * stride);
    const Matrix together = trial.multiply(trial.peer(), {.weight = weight.get()}, input, Layout::kSkewed);
    for (int head = 0; head < blocks.heads; ++head) {
      const int first = head * (outputs + blocks.carried);
      const Matrix expected = product(input.columns(head * stride, inputs), matrix.slice(head * outputs, outputs));
      trial.expect_close("a head's product", together.columns(first, outputs),
                         expected + bias.columns(head * outputs, outputs), storage.tolerance());
      trial.expect_same("the carried features", together.columns(first + outputs, blocks.carried),
                        input.columns(head * stride + inputs, blocks.carried));
    }
    trial.expect_same("a row alone", trial.multiply(trial.device(), {.weight = weight.get()}, input.slice(rows - 1, 1)),
                      together.slice(rows - 1, 1));
  }
}

}  // namespace

std::vector<Check> linear_checks() {
  return {{"linear/formats", formats, true},
          {"linear/split-sums", split_sums, true},
          {"linear/float8", float8, true},
          {"linear/alignments", alignments, true},
          {"linear/narrow-rows", narrow_rows, true},
          {"linear/shapes", shapes},
          {"linear/batches", batches},
          {"linear/large-products", large_products, true},
          {"linear/epilogue", epilogue},
          {"linear/cap", cap},
          {"linear/per-head", per_head},
          {"linear/in-place", in_place},
          {"linear/magnitudes", magnitudes},
          {"linear/not-finite", not_finite_inputs}};
}

}  // namespace outrider::conformance
