"""A GGUF model with its tower beside it, under the names that the `gguf` package gives."""

import shutil

import gguf
import numpy as np
import pytest
import transformers
from outrider import LLM, SamplingParams
from support.gguf_files import Type, finish, save_gguf
from support.gpu import outrider
from support.vision import picture, question, tiny_vision_model

MESSAGES = question(picture(60, 44), "What is this?")
PROJECTORS = {"gemma3": "gemma3", "idefics3": "idefics3", "qwen3_5": "qwen3vl_merger"}


def as_converted(name, values):
    """What llama.cpp's converter does before it looks a name up."""
    name = name.replace("model.vision_tower.", "vision_tower.vision_model.").replace("model.visual.", "visual.")
    name = name.replace("model.multi_modal", "multi_modal").replace("projection_weight", "projection.weight")
    if name == "visual.patch_embed.proj.weight":
        return {"v.patch_embd.weight": values[:, :, 0], "v.patch_embd.weight.1": values[:, :, 1]}
    for old, new in {"linear_fc1": "mm.0", "linear_fc2": "mm.2", "norm": "v.post_ln"}.items():
        if name.startswith(f"visual.merger.{old}"):
            return {name.replace(f"visual.merger.{old}", new): values}
    own = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, 9).get_name(name, try_suffixes=(".weight", ".bias"))
    return {own: values + 1 if "soft_emb_norm" in name else values}


def save_projector(path, oracle, family, swaps_mlp=False):
    model, images = oracle.model, oracle.processor.image_processor
    tower = model.config.vision_config
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_clip_projector_type(PROJECTORS[family])
    writer.add_vision_embedding_length(tower.hidden_size)
    writer.add_vision_block_count(tower.num_hidden_layers)
    writer.add_vision_head_count(tower.num_attention_heads)
    writer.add_vision_patch_size(tower.patch_size)
    writer.add_vision_image_size(getattr(tower, "image_size", 20))
    writer.add_vision_image_mean(images.image_mean)
    writer.add_vision_image_std(images.image_std)
    writer.add_vision_projector_scale_factor(2)
    for name, tensor in model.state_dict().items():
        if any(part in name for part in ("vis", "projector", "connector")) and ".head." not in name:
            for own, values in as_converted(name, tensor.numpy()).items():
                if swaps_mlp:
                    own = own.replace("_up", "_down") if "_up" in own else own.replace("_down", "_up")
                writer.add_tensor(own, np.ascontiguousarray(values))
    finish(writer)


def save_model(folder, original, model):
    text = transformers.AutoModelForCausalLM.from_config(model.config.text_config)
    text.model.load_state_dict(model.get_decoder().state_dict())
    text.lm_head.load_state_dict(model.lm_head.state_dict())
    text.save_pretrained(folder / "text")
    shutil.copy(original / "tokenizer.json", folder / "text")
    save_gguf(folder / "text", folder / "tiny-2b-F32.gguf", {"": Type.F32}, amend=describe_text(model))
    return folder / "tiny-2b-F32.gguf"


def describe_text(model):
    def amend(writer):
        if sections := model.config.text_config.rope_parameters.get("mrope_section"):
            writer.add_rope_dimension_sections([*sections, 0])

    return amend


@pytest.mark.parametrize("family", PROJECTORS)
def test_it_answers_as_the_original(family, tmp_path):
    # No GGUF file has Gemma's scale of scores, or a pattern of windows but the usual one.
    usual = {"query_pre_attn_scalar": 20, "sliding_window_pattern": 6} if family == "gemma3" else {}
    oracle = tiny_vision_model(original := tmp_path / "original", family, usual)
    path = save_model(tmp_path, original, oracle.model)
    save_projector(tmp_path / "mmproj-tiny-2b-f16.gguf", oracle, family, swaps_mlp=family == "idefics3")
    for other in "mmproj-tiny-9b-f16.gguf", "mmproj-Q8_0.gguf":
        (tmp_path / other).touch()
    kwargs = {"size": {"longest_edge": 9000 if family == "qwen3_5" else 90, "shortest_edge": 1024}}
    llm = LLM(path, tokenizer=str(original), dtype="float32", mm_processor_kwargs=kwargs)
    params = SamplingParams(temperature=0, max_tokens=6, ignore_eos=True, logprobs=0)
    (reply,) = llm.chat(MESSAGES, params, use_tqdm=False)[0].outputs
    _, tokens, scores = oracle.answer(MESSAGES)
    assert reply.token_ids == tokens
    assert reply.cumulative_logprob == pytest.approx(sum(scores), abs=0.003)


def test_a_type_of_weights_may_be_joined_to_the_name(vision_model, tmp_path):
    original, oracle = vision_model("idefics3")
    path = save_model(tmp_path, original, oracle.model).rename(tmp_path / "tiny-E4B_q4_0-it.gguf")
    save_projector(tmp_path / "tiny-E4B-it-mmproj.gguf", oracle, "idefics3")
    assert "It reads images through" in outrider("serve", path, "--tokenizer", original, "--dry-run").stderr


def test_a_projector_that_is_named_must_fit(vision_model, tmp_path):
    original, oracle = vision_model("idefics3")
    path = save_model(tmp_path, original, oracle.model)
    save_projector(tmp_path / "mmproj-F16.gguf", vision_model("gemma3")[1], "gemma3")
    with pytest.raises(ValueError, match="served for text only"):
        LLM(path).chat(MESSAGES)
    with pytest.raises(Exception, match="the projector of another family"):
        LLM(path, mmproj=str(tmp_path / "mmproj-F16.gguf"))
