"""What each task needs from a Flax module. A model need not inherit from these; it only has the methods.

In the shapes, B counts the examples in a batch, T and S are lengths, and V is the size of the vocabulary.
In training a module may draw from the `dropout` stream. If it has a `dtype` field, the trainer sets that to
the run's precision. Parameters that its attribute `frozen` names, as the hparam `freeze` would, are never
trained. To be exported, it must take sizes from `x.shape`, since `len(x)` cannot be symbolic.
"""

import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from jaxspeech.errors import UserError
from jaxspeech.ops.shapes import Array, Float, Int


class Classifier(Protocol):
    """A model for `keywords`. It is built from the number of labels, and may keep `batch_stats`."""

    def __call__(
        self, features: Float[Array, "B T F C"], weight: Float[Array, "B"] | None, *, train: bool
    ) -> Float[Array, "B K"]:
        """A logit for each label. In training, `weight` is 0 for examples that only pad the batch."""


class Spotted(NamedTuple):
    """What a streaming model gives at each of its steps.

    Attributes:
      logits: For each label, the log-odds that it has just been said. For `unknown`, that anything has.
      ago: Optionally, the seconds from that word's start, and from its end, to the step's end.
    """

    logits: Float[Array, "B S K"]
    ago: Float[Array, "B S K 2"] | None = None


class StreamingClassifier(Protocol):
    """Optional, for a causal `Classifier`, so that detection computes each frame once.

    Its attribute `stride` is the number of frames in one of its steps. Its `__call__` gives `Spotted.logits`
    for a stream that starts with the features, and a clip's logits are the highest of those.
    """

    def initial_memory(self, features: Float[Array, "B T F C"]) -> Any:
        """A pytree of zeros with the batch first, for features of this shape. It uses no weights."""

    def stream(self, features: Float[Array, "B T F C"], memory: Any) -> tuple[Spotted, Any]:
        """The outputs for the next frames, and the memory after them."""


class LanguageModel(Protocol):
    """A model for text or waveforms, read in segments. It is built from V, the size of the vocabulary."""

    def initial_memory(self, rows: int) -> Any:
        """The state before the first token: a pytree of arrays with the batch first. It uses no weights."""

    def __call__(
        self, tokens: Int[Array, "B T"], memory: Any, counts: Int[Array, "B"], *, train: bool
    ) -> tuple[Float[Array, "B T D"], Any]:
        """The hidden state at each token, and the memory after each example's first `counts` tokens."""

    def log_probs(self, hidden: Float[Array, "B T D"]) -> Float[Array, "B T V"]:
        """The log-probabilities of the next token."""


class EncoderDecoder(Protocol):
    """A model for `translate`. It is built from the sizes of the source and the target vocabulary.

    A source has its ids in reverse order, and zeros pad it on the right.
    """

    def __call__(
        self, source: Int[Array, "B S"], previous: Int[Array, "B T"], *, train: bool
    ) -> Float[Array, "B T D"]:
        """The decoder's output after each target token."""

    def logits(self, outputs: Float[Array, "... D"]) -> Float[Array, "... V"]:
        """The logits of the next token."""

    def encode(self, source: Int[Array, "B S"]) -> tuple[Any, Any]:
        """The encoded source and the decoder's first state: pytrees of arrays with the batch first."""

    def step(
        self, encoded: Any, state: Any, previous: Int[Array, "B"]
    ) -> tuple[Any, Float[Array, "B V"], Float[Array, "B S"]]:
        """The next state, logits and attention weights. Without attention: zeros, and `attends = False`."""


class SpeechModel(Protocol):
    """A model for `transcribe`. It is built from the rank of LoRA, and its hparams extend `WindowHParams`."""

    def __call__(
        self, features: Float[Array, "B 2*S F"], previous: Int[Array, "B T"], *, train: bool
    ) -> Float[Array, "B T D"]:
        """The decoder's output after each token."""

    def logits(self, outputs: Float[Array, "... D"]) -> Float[Array, "... V"]:
        """The logits of the next token."""

    def encode(self, features: Float[Array, "B 2*S F"]) -> Any:
        """The encoded audio: a pytree of arrays with the batch first."""

    def initial_cache(self, rows: int, steps: int) -> Any:
        """The state before the first of up to `steps` tokens."""

    def extend(
        self, source: Any, cache: Any, tokens: Int[Array, "N T"]
    ) -> tuple[Float[Array, "N T D"], Any, list[Float[Array, "N H T S"]]]:
        """Outputs, the new cache and each layer's attention, for N hypotheses: as many for each source."""

    def adopt(self, fresh: Mapping[str, Any], source: Mapping[str, Any]) -> Mapping[str, Any]:
        """A warm start's variables, from fresh ones and those of another run."""

    def published(self, variables: Mapping[str, Any]) -> Mapping[str, Any]:
        """The variables to export."""


class OwnLoss(Protocol):
    """Optional, for a model that can compute its loss without holding every logit."""

    def loss(
        self, hidden: Float[Array, "B T D"], targets: Int[Array, "B T"], weight: Float[Array, "B T"]
    ) -> tuple[Float[Array, ""], Float[Array, "B T"]]:
        """The weighted sum of the losses, and its terms. In translation it also takes `smoothing`."""


class CachedLanguageModel(Protocol):
    """Optional, for a `LanguageModel` that generates faster from a cache than from its memory."""

    def context_length(self) -> int:
        """How many earlier tokens each one sees, or 0 for as many as a training segment had."""

    def initial_cache(self, start: Int[Array, "B"], context: int, chunk: int) -> Any:
        """An empty cache. Prompts are padded on the left, up to the position `start`."""

    def extend(self, tokens: Int[Array, "B T"], cache: Any) -> tuple[Float[Array, "B T D"], Any]:
        """Hidden states and the new cache. It gets chunks of `chunk` tokens, and then single tokens."""


class ProbedEmbeddings(Protocol):
    """Optional, for an `EncoderDecoder` that learns several problems at once, or uses Caffe2's clipping.

    Its `__call__` also takes `probes`, a pair of arrays to add to the source's and the target's embeddings.
    """

    def probe_widths(self) -> tuple[int, int]:
        """The widths of the two embeddings."""

    def probes_give_table_gradients(self) -> bool:
        """Whether the embedding tables are used only for unscaled look-ups."""

    def with_source_offset(self, params: Mapping[str, Any], offset: Float[Array, "1 E"]) -> Mapping[str, Any]:
        """Parameters whose source embeddings all have `offset` added."""


def lacking(model: Any, protocol: type) -> list[str]:
    """Describes each method of `protocol` that `model` lacks, or that cannot take the same arguments."""
    found = []
    for name, wanted in vars(protocol).items():
        if inspect.isfunction(wanted) and (name == "__call__" or not name.startswith("_")):
            arguments = list(inspect.signature(wanted).parameters.values())[1:]
            by_place = [each.name for each in arguments if each.kind != each.KEYWORD_ONLY]
            by_name = {each.name: None for each in arguments if each.kind == each.KEYWORD_ONLY}
            try:
                inspect.signature(getattr(model, name)).bind(*by_place, **by_name)
            except (AttributeError, TypeError):
                spelt = ", ".join(["self", *by_place, *["*"] * bool(by_name), *by_name])
                found.append(f"{name}({spelt}): {inspect.getdoc(wanted)}")
    return found


def follows(model: Any, protocol: type) -> bool:
    return not lacking(model, protocol)


def require(model: Any, protocol: type) -> None:
    """Refuses a model that does not follow `protocol`, and lists what it needs."""
    if needed := lacking(model, protocol):
        heading = f"{type(model).__name__} must follow the protocol {protocol.__name__}. It needs:"
        raise UserError("\n  ".join([heading, *needed]))


def require_shape(model: Any, what: str, array: Any, *shape: int) -> None:
    if (found := getattr(array, "shape", type(array).__name__)) != shape:
        raise UserError(f"{type(model).__name__} must give {what} of the shape {shape}, but gives {found}")
