"""Word and character error rates, after the normalisation of Whisper's paper."""

import functools
from collections.abc import Callable, Sequence
from typing import Any


@functools.cache
def _normaliser(is_english: bool) -> Callable[[str], str]:
    from whisper_normalizer.basic import BasicTextNormalizer
    from whisper_normalizer.english import EnglishTextNormalizer

    # The paper's rules would take the vowels out of Indian scripts.
    return EnglishTextNormalizer() if is_english else BasicTextNormalizer(preserve_marks=True)


def error_rates(references: Sequence[str], texts: Sequence[str], languages: Sequence[str]) -> dict[str, Any]:
    """`wer` and `cer` over all the texts together, and the number of `words` in the references."""
    import jiwer

    right, found = (
        [
            " ".join(_normaliser(code == "en")(text).split())
            for text, code in zip(side, languages, strict=True)
        ]
        for side in (references, texts)
    )
    words = sum(len(text.split()) for text in right)
    return {"wer": float(jiwer.wer(right, found)), "cer": float(jiwer.cer(right, found)), "words": words}
