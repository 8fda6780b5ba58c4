"""Replies about images, against Transformers'."""

import shutil

import numpy
import peft
import pytest
import torch
import transformers
from outrider import LLM, SamplingParams
from outrider.lora.request import LoRARequest
from PIL import Image, ImageDraw
from safetensors.torch import load_file, save_file
from support.gpu import SMALL_CACHE, emulated
from support.server import DATA, Server
from support.vision import FAMILIES, Oracle, data_url, file_of, picture, question, tiny_vision_model, url_question

GREEDY = SamplingParams(temperature=0, max_tokens=6, ignore_eos=True, logprobs=0)
# Only Torchvision resizes for Gemma 4's unified models, and it rounds otherwise. These need no resizing there.
TWO_IMAGES = question("Compare ", picture(120, 84), " with ", picture(60, 168, 1), ", please.")


def scores_of(output):
    (reply,) = output.outputs
    return [scores[token].logprob for token, scores in zip(reply.token_ids, reply.logprobs, strict=True)]


def assert_answers(output, expected, tolerance=0.003):
    prompt, reply, scores = expected
    assert output.prompt_token_ids == prompt
    assert output.outputs[0].token_ids == reply
    assert scores_of(output) == pytest.approx(scores, abs=tolerance)


def ask(llm, messages, **keywords):
    return llm.chat(messages, GREEDY, use_tqdm=False, **keywords)[0]


@pytest.mark.parametrize("family", FAMILIES)
def test_replies_match(family, vision_model):
    folder, oracle = vision_model(family)
    expected = oracle.answer(TWO_IMAGES)
    for options in {}, {"tensor_parallel_size": 3, "max_num_batched_tokens": 17}:
        assert_answers(ask(LLM(folder, dtype="float32", **options), TWO_IMAGES), expected)


@pytest.mark.parametrize("family", ["gemma3", "gemma4", "qwen3_vl"])
def test_on_an_emulated_gpu(family, vision_model):
    folder, oracle = vision_model(family)
    messages = question(picture(40, 24), "?")
    flags = ["--dtype", "float32", *SMALL_CACHE, "--max-model-len", 128, "--max-num-seqs", 2, "--device", "cuda"]
    with Server(
        folder, *flags, "--mm-encoder-cache-bytes", 0, "--max-num-batched-tokens", 256, env=emulated()
    ) as server:
        body = {"messages": url_question(data_url(picture(40, 24)), "?"), "temperature": 0, "max_tokens": 6}
        reply = server.post("/v1/chat/completions", body | {"logprobs": True, "ignore_eos": True}).json()
    scores = [token["logprob"] for token in reply["choices"][0]["logprobs"]["content"]]
    assert scores == pytest.approx(oracle.answer(messages)[2], abs=0.003)


@pytest.mark.parametrize("family", ["gemma3", "gemma4_unified", "qwen3_5"])
def test_the_names_that_transformers_has_in_memory(family, tmp_path):
    oracle = tiny_vision_model(tmp_path, family, save_original_format=False)
    assert_answers(ask(LLM(tmp_path, dtype="float32"), TWO_IMAGES), oracle.answer(TWO_IMAGES))


@pytest.mark.parametrize(
    ("family", "kwargs"),
    [
        ("gemma3", {}),
        ("gemma3", {"do_pan_and_scan": True, "pan_and_scan_min_crop_size": 9}),
        ("gemma4", {}),
        ("gemma4", {"max_soft_tokens": 140}),
        ("idefics3", {}),
        ("idefics3", {"do_image_splitting": False}),
        ("idefics3", {"size": {"longest_edge": 31}}),
        ("qwen3_vl", {}),
        ("qwen3_vl", {"min_pixels": 64, "max_pixels": 2000}),
    ],
)
def test_any_size_is_cut_and_resized_as_its_processor_does(family, kwargs, vision_model):
    folder, oracle = vision_model(family)
    llm = LLM(folder, dtype="float32", max_model_len=1024)
    for size in (2, 2), (5, 170), (211, 9), (36, 20), (97, 131), (700, 433):
        messages = question(picture(*size), "Well?")
        assert_answers(ask(llm, messages, mm_processor_kwargs=kwargs), oracle.answer(messages, **kwargs))


@pytest.mark.parametrize(("family", "template"), [("qwen3_5", "Qwen3.5-4B"), ("gemma3", "gemma3")])
def test_published_templates(family, template, vision_model):
    if not (path := DATA / f"chat_templates/{template}.jinja").exists():
        pytest.skip("needs the published templates")
    folder, oracle = vision_model(family)
    messages = [{"role": "system", "content": [{"type": "text", "text": "Be brief."}]}, *TWO_IMAGES]
    expected = oracle.processor.apply_chat_template(
        messages, chat_template=path.read_text(), add_generation_prompt=True
    )
    tokenizer = LLM(folder, chat_template=str(path)).get_tokenizer()
    assert tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True) == expected


@pytest.mark.parametrize("family", ["gemma3", "qwen3_vl"])
def test_multi_modal_data(family, vision_model):
    folder, oracle = vision_model(family)
    llm, expected = LLM(folder, dtype="float32"), oracle.answer(TWO_IMAGES)
    text = llm.get_tokenizer().apply_chat_template(TWO_IMAGES, tokenize=False, add_generation_prompt=True)
    first, second = picture(120, 84), picture(60, 168, 1)
    for prompt, images in [
        ({"prompt": text}, [first, second]),
        ({"prompt_token_ids": llm.get_tokenizer().encode(text)}, [numpy.asarray(first), file_of(second)]),
        ({"prompt_token_ids": expected[0]}, (data_url(first), second.convert("RGBA"))),
    ]:
        (output,) = llm.generate(prompt | {"multi_modal_data": {"image": images}}, GREEDY, use_tqdm=False)
        assert_answers(output, expected)
    with pytest.raises(ValueError, match=r"2 placeholder\(s\) for 1 image"):
        llm.generate({"prompt": text, "multi_modal_data": {"image": first}})
    with pytest.raises(ValueError, match="audio and video"):
        llm.generate({"prompt": text, "multi_modal_data": {"video": [first]}})


def test_a_placeholder_that_the_user_types_is_no_image(vision_model):
    folder, oracle = vision_model("idefics3")
    output = ask(LLM(folder), question("<image> is a tag. ", picture(20, 20), " So is <image>."))
    plain = oracle.inputs(question(picture(20, 20)))["input_ids"][0].tolist()
    filler = oracle.model.config.image_token_id
    assert output.prompt_token_ids.count(filler) == plain.count(filler) + 2


@pytest.mark.parametrize("family", ["gemma3", "gemma4", "idefics3", "qwen3_vl"])
def test_an_adapter_on_the_tower(family, vision_model, tmp_path):
    folder, oracle = vision_model(family)
    torch.manual_seed(1)
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder)
    kinds = torch.nn.Linear, torch.nn.Conv2d, torch.nn.Conv3d
    targets = [name for name, module in model.named_modules() if isinstance(module, kinds)]
    targets = [name for name in targets if "lm_head" not in name and ".head." not in name and "router" not in name]
    saved = ["multi_modal_projector"] if family == "gemma3" else None
    adapted = peft.get_peft_model(model, peft.LoraConfig(r=4, target_modules=targets, modules_to_save=saved)).eval()
    with torch.no_grad():
        for weight in filter(lambda weight: weight.requires_grad, adapted.parameters()):
            weight.add_(torch.randn_like(weight) * 0.03)
    adapted.save_pretrained(tmp_path)
    llm = LLM(folder, dtype="float32", enable_lora=True)
    assert_answers(ask(llm, TWO_IMAGES), oracle.answer(TWO_IMAGES))
    output = ask(llm, TWO_IMAGES, lora_request=LoRARequest("adapter", 1, str(tmp_path)))
    assert_answers(output, Oracle(adapted, oracle.processor).answer(TWO_IMAGES))


def test_text_is_served_without_a_usable_tower(vision_model, tmp_path):
    shutil.copytree(vision_model("gemma3")[0], tmp_path, dirs_exist_ok=True)
    tensors = load_file(tmp_path / "model.safetensors")
    save_file({name: tensors[name] for name in tensors if "vision" not in name}, tmp_path / "model.safetensors")
    for llm in LLM(tmp_path), LLM(vision_model("gemma3")[0], limit_mm_per_prompt={"image": 0}):
        assert len(ask(llm, question("Hello")).outputs[0].token_ids) == 6
        with pytest.raises(ValueError, match="served for text only"):
            ask(llm, TWO_IMAGES)


def test_smolvlm(tmp_path):
    name = "HuggingFaceTB/SmolVLM-256M-Instruct"
    drawing = Image.new("RGB", (640, 400), "white")
    ImageDraw.Draw(drawing).ellipse((200, 80, 440, 320), "red")
    drawing.save(tmp_path / "circle.jpg")
    kwargs = {"size": {"longest_edge": 640}}
    llm = LLM(name, dtype="float32", max_model_len=1024, allowed_local_media_path=str(tmp_path))
    output = ask(llm, url_question(f"file://{tmp_path}/circle.jpg", "What color is it?"), mm_processor_kwargs=kwargs)
    model = transformers.AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32)
    oracle = Oracle(model, transformers.AutoProcessor.from_pretrained(name))
    assert_answers(
        output, oracle.answer(question(Image.open(tmp_path / "circle.jpg"), "What color is it?"), **kwargs), 0.05
    )
    assert "red" in output.outputs[0].text.lower()
