from dataclasses import dataclass


@dataclass
class PoolingParams:
    use_activation: bool | None = None
    """Whether embeddings are normalized, or a classifier's logits become probabilities. None is as the model says."""
    dimensions: int | None = None
    """Keeps only so many of an embedding's first."""
    task: str | None = None
    """For `LLM.encode`: embed, classify or token_embed."""
    prompt_name: str | None = None
    """Which of the model's sentence-transformers prompts goes before the text."""
    truncate_prompt_tokens: int | None = None
    """Keeps only so many of the first tokens; -1 keeps as many as fit."""
