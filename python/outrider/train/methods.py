"""Which kind of head a job trains."""

from outrider.train.checkpoint import Checkpoint
from outrider.train.dspark import DSpark
from outrider.train.eagle import Eagle
from outrider.train.eagle3 import Eagle3
from outrider.train.head import Head
from outrider.train.medusa import Medusa
from outrider.train.mlp_speculator import MlpSpeculator

METHODS: dict[str, type[Head]] = {
    "eagle3": Eagle3,
    "dspark": DSpark,
    "eagle": Eagle,
    "medusa": Medusa,
    "mlp_speculator": MlpSpeculator,
}

# DSpark must learn to guess without the tokens in between, so it draws ahead only with much to learn from.
_FEWEST_DSPARK_TOKENS = 50_000_000


def fastest_method(reply_tokens: int) -> str:
    """For the replies that the time has bought. Both candidates read the same states, so the choice can wait."""
    return "dspark" if reply_tokens >= _FEWEST_DSPARK_TOKENS else "eagle3"


def method_of(checkpoint: Checkpoint) -> str:
    """Of those two."""
    return "dspark" if "block_size" in checkpoint.config else "eagle3"
