"""Mu-law codes, as S4 makes them: each clip is first stretched to fill the whole range."""

import dataclasses

import numpy as np

from jaxspeech.errors import UserError
from jaxspeech.hparams import Group, hparam


@dataclasses.dataclass(frozen=True)
class MuLawHParams(Group):
    """The codes of a waveform, and how a model reads them."""

    bits: int = hparam(8, "Bits in a code.", least=1, most=16)
    discrete_input: bool = hparam(False, "Read each earlier sample as its code; if not, as its value.")
    start_token: int | None = hparam(
        None, "With `discrete_input`, what precedes a clip: by default silence. S4 used 0.", least=0
    )

    def validate(self) -> None:
        if self.start_token is not None and not self.discrete_input:
            raise UserError("start_token needs discrete_input; continuous input starts from the value 0")
        if (self.start_token or 0) >= 2**self.bits:
            raise UserError(f"start_token={self.start_token} is no code of {self.bits} bits")

    @property
    def start(self) -> int:
        """The input before a clip. With continuous input it is one past the codes, and has the value 0."""
        if not self.discrete_input:
            return 2**self.bits
        return 2 ** (self.bits - 1) if self.start_token is None else self.start_token

    @property
    def levels(self) -> np.ndarray:
        """The value of each continuous input."""
        return np.append(decode(np.arange(2**self.bits), self.bits), np.float32(0))


def encode(clip: np.ndarray, bits: int) -> np.ndarray:
    """Codes from 0 to 2^bits - 1, of samples at any scale. A constant clip is all silence."""
    x, mu = clip.astype(np.float32), np.float32(2**bits - 1)
    lowest, span = x.min(), np.ptp(x)
    scaled = 2 * (x - lowest) / span - 1 if span else np.zeros_like(x)
    compressed = np.sign(scaled) * np.log1p(mu * np.abs(scaled)) / np.log1p(mu)
    return np.floor((compressed + 1) / 2 * mu + 0.5).astype(np.int32)


def decode(codes: np.ndarray, bits: int) -> np.ndarray:
    """Samples from -1 to 1: the stretched clip, not the original."""
    mu = 2**bits - 1
    compressed = 2 * codes.astype(np.float64) / mu - 1
    return (np.sign(compressed) * ((1 + mu) ** np.abs(compressed) - 1) / mu).astype(np.float32)
