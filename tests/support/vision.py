"""Small random models that read images, saved by Transformers with their processors, and Transformers' answers."""

import base64
import copy
import io
from unittest import mock

import numpy as np
import torch
import transformers
from PIL import Image
from support.models import DECODER, DEFAULTS, END, randomize, save_byte_tokenizer

VOCABULARY = 300
VISION = {"hidden_size": 48, "intermediate_size": 52, "num_hidden_layers": 3, "num_attention_heads": 4, "patch_size": 4}
QWEN_VISION = {"hidden_size": 48, "intermediate_size": 52, "depth": 3, "num_heads": 4, "patch_size": 4}
QWEN_VISION |= {"out_hidden_size": 72, "num_position_embeddings": 25, "deepstack_visual_indexes": [0, 1]}
MROPE = {"rope_type": "default", "rope_theta": 50.0, "mrope_section": [4, 3, 2], "mrope_interleaved": True}
GEMMA4_VISION = VISION | {"num_key_value_heads": 2, "head_dim": 16, "position_embedding_size": 1024}
GEMMA4_TEXT = {"vocab_size_per_layer_input": VOCABULARY, "pad_token_id": 258}
AHEAD = {"use_bidirectional_attention": "vision"}
# Each has its class of config, that of its text model, and their settings.
FAMILIES = {
    "gemma3": (
        "gemma3",
        DEFAULTS["gemma3_text"],
        {"vision_config": VISION | {"image_size": 48}, "mm_tokens_per_image": 36},
    ),
    "gemma4": (
        "gemma4",
        DEFAULTS["gemma4_text"] | GEMMA4_TEXT,
        {"vision_config": GEMMA4_VISION | {"use_clipped_linears": True}},
    ),
    "gemma4_large": (
        "gemma4",
        DEFAULTS["gemma4_text"] | GEMMA4_TEXT | AHEAD | {"hidden_size_per_layer_input": 0},
        {"vision_config": GEMMA4_VISION | {"standardize": True}},
    ),
    "gemma4_unified": (
        "gemma4_unified",
        DEFAULTS["gemma4_unified_text"] | GEMMA4_TEXT | AHEAD,
        {"vision_config": {"patch_size": 4, "mm_embed_dim": 40, "mm_posemb_size": 1120, "output_proj_dims": 40}},
    ),
    "idefics3": ("idefics3", DECODER | {"model_type": "llama"}, {"vision_config": VISION | {"image_size": 32}}),
    "qwen3_5": (
        "qwen3_5",
        DEFAULTS["qwen3_5_text"] | {"rope_parameters": MROPE | {"partial_rotary_factor": 0.75}},
        {"vision_config": QWEN_VISION},
    ),
    "qwen3_vl": (
        "qwen3_vl",
        DECODER | {"head_dim": 20, "num_hidden_layers": 3, "rope_parameters": MROPE},
        {"vision_config": QWEN_VISION},
    ),
}
GEMMA4_TOKENS = {
    "image_token": "<|image|>",
    "boi_token": "<|image>",
    "eoi_token": "<image|>",
    "video_token": "<|video|>",
}
GEMMA4_TOKENS |= {"audio_token": "<|audio|>", "boa_token": "<|audio>", "eoa_token": "<audio|>"}
QWEN_TOKENS = {"image_token": "<|image_pad|>", "video_token": "<|video_pad|>"}
QWEN_TOKENS |= {"vision_start_token": "<|vision_start|>", "vision_end_token": "<|vision_end|>"}
# By the start of a family's name: its special tokens, and what its template writes for an image.
TOKENS = {
    "gemma3": (
        {"image_token": "<image_soft_token>", "boi_token": "<start_of_image>", "eoi_token": "<end_of_image>"},
        "<start_of_image>",
    ),
    "gemma4": (GEMMA4_TOKENS, "<|image|>"),
    "idefics3": (
        {"image_token": "<image>", "fake_token": "<fake_token_around_image>", "last_token": "<end_of_utterance>"},
        "<image>",
    ),
    "qwen3": (QWEN_TOKENS, "<|vision_start|><|image_pad|><|vision_end|>"),
}
TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for part in m.content %}{{ 'IMAGE' if part.type == 'image' else part.text }}{% endfor %}{% endif %}"
    "{{ m.tool_calls or '' }}<|end|>{% endfor %}{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)


def _processor(kind, tokenizer, template):
    parts = {"tokenizer": tokenizer, "chat_template": template}
    if kind == "gemma3":
        images = transformers.Gemma3ImageProcessorPil(size={"height": 48, "width": 48})
        return transformers.Gemma3Processor(image_processor=images, image_seq_length=36, **parts)
    if kind == "idefics3":
        images = transformers.Idefics3ImageProcessorPil(size={"longest_edge": 90}, max_image_size={"longest_edge": 32})
        return transformers.Idefics3Processor(image_processor=images, image_seq_len=16, **parts)
    if kind.startswith("qwen"):
        size = {"shortest_edge": 1024, "longest_edge": 9000}
        images = transformers.Qwen2VLImageProcessorPil(patch_size=4, size=size)
        return transformers.Qwen3VLProcessor(images, video_processor=transformers.Qwen3VLVideoProcessor(), **parts)
    stem = "Gemma4" if kind == "gemma4" else "Gemma4Unified"
    images = getattr(transformers, stem + "ImageProcessor" + "Pil" * (kind == "gemma4"))(
        patch_size=4, max_soft_tokens=70
    )
    sound, video = (getattr(transformers, stem + name)() for name in ("AudioFeatureExtractor", "VideoProcessor"))
    return getattr(transformers, stem + "Processor")(sound, images, video_processor=video, **parts)


def _resize_across_first(image, size, *settings, resize=Image.Image.resize, **more):
    """As Torchvision does, and Pillow did until release 13. The other order rounds otherwise."""
    return resize(resize(image, (size[0], image.height), *settings, **more), size, *settings, **more)


class Oracle:
    """A model and its processor."""

    def __init__(self, model, processor):
        self.model, self.processor = model, processor

    @mock.patch.object(Image.Image, "resize", _resize_across_first)
    def inputs(self, messages, **processor_kwargs):
        images = [part["image"] for message in messages for part in message["content"] if "image" in part]
        text = self.processor.apply_chat_template(messages, add_generation_prompt=True)
        return self.processor(
            text=text, images=[images], add_special_tokens=False, return_tensors="pt", **processor_kwargs
        )

    @torch.no_grad()
    def answer(self, messages, tokens=6, **processor_kwargs):
        """The prompt, the greedy reply, and the log-probabilities of the reply's tokens."""
        inputs = self.inputs(messages, **processor_kwargs)
        settings = {"max_new_tokens": tokens, "do_sample": False, "eos_token_id": None, "pad_token_id": END}
        if self.model.config.model_type == "gemma4_unified":
            # Only so does it let an image see itself in the sliding layers alone, as the rest of Gemma 4 and vLLM do.
            settings["cache_implementation"] = "static"
        output = self.model.generate(**inputs, **settings, output_logits=True, return_dict_in_generate=True)
        prompt = inputs["input_ids"][0].tolist()
        reply = output.sequences[0, len(prompt) :].tolist()
        return (
            prompt,
            reply,
            [row[0].log_softmax(0)[token].item() for row, token in zip(output.logits, reply, strict=True)],
        )


@torch.no_grad()
def tiny_vision_model(folder, family, text=None, **save):
    kind, usual_text, outer = FAMILIES[family]
    names, placeholder = next(found for start, found in TOKENS.items() if kind.startswith(start))
    folder.mkdir(exist_ok=True)
    save_byte_tokenizer(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, pad_token="<|pad|>", extra_special_tokens=names)
    tokenizer.chat_template = None
    tokenizer.add_tokens([f"<spare{token}>" for token in range(len(tokenizer), VOCABULARY)])
    ids = {f"{name}_id": tokenizer.convert_tokens_to_ids(piece) for name, piece in names.items()}
    text = usual_text | {"vocab_size": VOCABULARY, "eos_token_id": END} | (text or {})
    config = transformers.AutoConfig.for_model(kind, **copy.deepcopy(outer | ids | {"text_config": text}))
    torch.manual_seed(0)
    model = randomize(transformers.AutoModelForImageTextToText.from_config(config)).eval()
    for name, weight in [*model.named_parameters(), *model.named_buffers()]:
        if name.endswith(("put_min", "put_max")):
            weight.uniform_(1, 2).mul_(-1 if name.endswith("min") else 1)
        elif name.endswith(("std_bias", "std_scale")):
            weight.normal_(0.5, 0.3)
        elif ("vision" in name or "visual" in name) and "norm" in name and name.endswith("weight"):
            weight.normal_(0.25 if "k_norm" in name else 1, 0.1)
        elif weight.dim() > 3:
            weight.normal_(0, 0.15)  # The patches' convolution.
    model.save_pretrained(folder, **save)
    processor = _processor(kind, tokenizer, TEMPLATE.replace("IMAGE", placeholder))
    processor.save_pretrained(folder)
    return Oracle(model, processor)


def picture(width, height, seed=0):
    """Smooth enough to be like a photograph, and different everywhere."""
    coarse = np.random.default_rng(seed).integers(0, 256, (height // 5 + 2, width // 5 + 2, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def file_of(image, kind="PNG", **settings):
    file = io.BytesIO()
    image.save(file, kind, **settings)
    return file.getvalue()


def data_url(image):
    return "data:image/png;base64," + base64.b64encode(image if isinstance(image, bytes) else file_of(image)).decode()


def question(*parts):
    """Of texts and Pillow images, as Transformers takes it."""
    content = [
        {"type": "text", "text": one} if isinstance(one, str) else {"type": "image", "image": one} for one in parts
    ]
    return [{"role": "user", "content": content}]


def url_question(url, text="What is this?"):
    return [
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": text}]}
    ]
