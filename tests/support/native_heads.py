"""Random heads of the kinds that models ship with, made of Transformers' layers and joined as vLLM joins them. They
have the interface of heads.py."""

import copy

import torch
import torch.nn.functional as F
import transformers
from safetensors.torch import load_file, save_file
from support.heads import Target, Weights, renamed, rms
from support.models import DEFAULTS, FULL, edit_config, load_reference, randomize, tiny_model

ONE_LAYER = {"num_hidden_layers": 1}


class Mtp:
    """DeepSeek's and GLM's. Its decoder layer and final norm are a model of their own."""

    method = "mtp"
    layer = ONE_LAYER | {"first_k_dense_replace": 0}
    norm_offset = 0
    epsilon_key = "rms_norm_eps"

    def __init__(self, folder, family="deepseek_v3", **settings):
        self.folder = folder
        self.target = Target(tiny_model(folder / "target", family, **settings))
        self.columns = torch.arange(self.target.vocab)
        self.epsilon = getattr(self.target.model.config, self.epsilon_key)
        self.source = load_reference(tiny_model(folder / "layer", family, seed=1, **settings | self.layer))
        self.weights = Weights(0)
        self.add_projections(self.target.hidden)
        for module in ("enorm", "hnorm"):
            self.weights[f"{module}.weight"] = 1 - self.norm_offset + 0.3 * self.weights.random(self.target.hidden)
        self.own_tensors = load_file(self.target.folder / "model.safetensors")
        self.save()

    def add_projections(self, hidden):
        self.weights.add_linear("eh_proj", hidden, 2 * hidden)

    def norm(self, module, x):
        return (self.norm_offset + self.weights[f"{module}.weight"]) * rms(x, self.epsilon)

    def states(self, tokens):
        return self.target.states(tokens)[-1]

    def run(self, tokens, states):
        """Each row's next state, and what the head reads."""
        pair = torch.cat([self.norm("enorm", self.target.embedding[tokens]), self.norm("hnorm", states)], -1)
        output = self.source.model(inputs_embeds=self.weights.linear("eh_proj", pair)[None], use_cache=False)
        return output.last_hidden_state[0], output.last_hidden_state[0]

    @torch.no_grad()
    def logits(self, tokens, chain):
        """Row t pairs token t + 1 with state t, or with the layer's own output where the model has not been."""
        states, rows = self.states(tokens[:-1]), []
        for depth in range(len(chain)):
            following, final = self.run((tokens + chain[:depth])[1:], states)
            states = torch.cat([states, following[-1:]])
            rows.append(self.target.head @ final[-1])
        return torch.stack(rows)

    def trained(self):
        return [*self.source.model.parameters(), *(weight.requires_grad_() for weight in self.weights.values())]

    def loss(self, tokens, prompt_size):
        final = self.run(tokens[1:-1], self.states(tokens[:-2]))[1][prompt_size - 1 :]
        return F.cross_entropy(final @ self.target.head.T, torch.tensor(tokens[prompt_size + 1 :]))

    def stored(self):
        self.source.save_pretrained(self.folder / "layer")
        stored = load_file(self.folder / "layer/model.safetensors") | self.weights
        return {
            name: tensor.detach().clone()
            for name, tensor in stored.items()
            if "embed" not in name and not name.endswith("head.weight")
        }

    def tensors(self, layer=None):
        copies = {
            "shared_head.head.weight": self.target.head.clone(),
            "embed_tokens.weight": self.target.embedding.clone(),
        }
        own = renamed(self.stored(), {"model.layers.0.": "", "model.norm.": "shared_head.norm."}) | copies
        return renamed(own, {"": f"model.layers.{self.target.layers if layer is None else layer}."})

    def save(self, folder=None):
        """Into the model's own checkpoint."""
        save_file(self.own_tensors | self.tensors(), self.target.folder / "model.safetensors")
        return self.target.folder


class GlmLiteMtp(Mtp):
    layer = ONE_LAYER | {"mlp_layer_types": ["sparse"]}


class QwenMtp(Mtp):
    layer = ONE_LAYER | {"layer_types": [FULL]}
    norm_offset = 1

    def tensors(self):
        names = {"enorm": "pre_fc_norm_embedding", "hnorm": "pre_fc_norm_hidden", "eh_proj": "fc"}
        return renamed(renamed(self.stored(), {"model.language_model.": "", "model.": ""} | names), {"": "mtp."})


class NemotronMtp(Mtp):
    layer = {"layers_block_type": [FULL, "moe"]}
    epsilon_key = "layer_norm_epsilon"

    def tensors(self):
        edit_config(self.target.folder, ["mtp_layers_block_type"], mtp_hybrid_override_pattern="*E")
        own = renamed(self.stored(), {"backbone.": "", "model.": ""})
        return renamed(own, {"norm_f.": "mtp.layers.1.final_layernorm.", "layers.": "mtp.layers.", "": "mtp.layers.0."})


class DeepseekV4Mtp(Mtp):
    """Its state is all the streams of the residual, before they are joined for the head."""

    layer = ONE_LAYER | {"layer_types": ["sliding_attention"], "mlp_layer_types": ["moe"]}

    def add_projections(self, hidden):
        for module in ("e_proj", "h_proj"):
            self.weights.add_linear(module, hidden, hidden)

    @staticmethod
    def streams_of(model, **inputs):
        seen = []
        with model.hc_head.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0][0])):
            final = model(**inputs, use_cache=False).last_hidden_state[0]
        return seen[0], final

    def states(self, tokens):
        return self.streams_of(self.target.model.model, input_ids=torch.tensor([tokens]))[0]

    def run(self, tokens, states):
        embedded = self.weights.linear("e_proj", self.norm("enorm", self.target.embedding[tokens]))
        streams = self.weights.linear("h_proj", self.norm("hnorm", states)) + embedded[:, None]
        with self.source.model.layers[0].register_forward_pre_hook(lambda *_: (streams[None],)):
            return self.streams_of(self.source.model, input_ids=torch.tensor([tokens]))

    def tensors(self):
        own = renamed(renamed(self.stored(), {"model.": ""}), {"layers.0.": "", "hc_head.hc_": "hc_head_"})
        own = {name.replace("attn.norm.", "attn.kv_norm."): tensor for name, tensor in own.items()}
        return renamed(own | {"emb.tok_emb.weight": self.target.embedding.clone()}, {"": "mtp.0."})


class Assistant:
    """Gemma 4's, which Transformers has."""

    method = "mtp"

    def __init__(self, folder, family="gemma4_text", **settings):
        self.folder = folder
        self.target = Target(tiny_model(folder / "target", family))
        text = copy.deepcopy(DEFAULTS[family]) | {
            "model_type": family,
            "vocab_size": self.target.vocab,
            "hidden_size": 40,
            "num_hidden_layers": 3,
            "layer_types": ["sliding_attention", "sliding_attention", FULL],
            "num_kv_shared_layers": 3,
            "hidden_size_per_layer_input": 0,
            "vocab_size_per_layer_input": 0,
            "enable_moe_block": False,
            "use_double_wide_mlp": False,
        }
        kind = family.replace("text", "assistant")
        config = transformers.AutoConfig.for_model(
            kind, text_config=text, backbone_hidden_size=self.target.hidden, **settings
        )
        torch.manual_seed(1)
        self.model = randomize(transformers.AutoModelForCausalLM.from_config(config)).eval()
        self.columns = torch.arange(self.target.vocab)
        if config.use_ordered_embeddings:
            self.columns = self.model.masked_embedding.token_ordering.copy_(torch.randperm(self.target.vocab))

    def guesses(self, tokens, chain):
        """As Transformers drafts, but for a window that ends where the model's cache does."""
        seen = self.target.model.model(torch.tensor([tokens[:-1]]), return_shared_kv_states=True, use_cache=False)
        window = self.target.model.config.sliding_window
        caches = {
            kind: [part[:, :, -window if kind != FULL else 0 :] for part in parts]
            for kind, parts in seen.shared_kv_states.items()
        }
        state, position = seen.last_hidden_state[:, -1:], torch.tensor([[len(tokens) - 1]])
        for token in [tokens[-1], *chain[:-1]]:
            pair = torch.cat([self.target.model.get_input_embeddings()(torch.tensor([[token]])), state], -1)
            output = self.model(inputs_embeds=pair, position_ids=position, shared_kv_states=caches, use_cache=False)
            state = output.last_hidden_state
            yield output.logits[0, 0]

    @torch.no_grad()
    def logits(self, tokens, chain):
        rows = torch.stack(list(self.guesses(tokens, chain)))[:, self.columns]
        is_dropped = (rows == rows.min(1, keepdim=True).values) & self.model.config.use_ordered_embeddings
        return rows.masked_fill(is_dropped, -1e30)

    def trained(self):
        return list(self.model.parameters())

    def loss(self, tokens, prompt_size):
        rows = [next(self.guesses(tokens[:end], [0])) for end in range(prompt_size + 1, len(tokens), 2)]
        return F.cross_entropy(torch.stack(rows), torch.tensor(tokens[prompt_size + 1 :: 2]))

    def save(self, folder):
        self.model.save_pretrained(folder)
        return folder
