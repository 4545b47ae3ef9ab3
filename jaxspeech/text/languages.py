"""The codes and English names of the languages that Whisper knows."""

import re

_TABLE = """
af afrikaans, am amharic, ar arabic, as assamese, az azerbaijani, ba bashkir, be belarusian, bg bulgarian,
bn bengali, bo tibetan, br breton, bs bosnian, ca catalan, cs czech, cy welsh, da danish, de german, el greek,
en english, es spanish, et estonian, eu basque, fa persian, fi finnish, fo faroese, fr french, gl galician,
gu gujarati, ha hausa, haw hawaiian, he hebrew, hi hindi, hr croatian, ht haitian creole, hu hungarian,
hy armenian, id indonesian, is icelandic, it italian, ja japanese, jw javanese, jw jv, ka georgian, kk kazakh,
km khmer, kn kannada, ko korean, la latin, lb luxembourgish, ln lingala, lo lao, lt lithuanian, lv latvian,
mg malagasy, mi maori, mk macedonian, ml malayalam, mn mongolian, mr marathi, ms malay, mt maltese,
my burmese, my myanmar, ne nepali, nl dutch, nn nynorsk, no norwegian, no nb, oc occitan, pa punjabi,
pl polish, ps pashto, pt portuguese, ro romanian, ru russian, sa sanskrit, sd sindhi, si sinhala, sk slovak,
sl slovenian, sn shona, so somali, sq albanian, sr serbian, su sundanese, sv swedish, sw swahili, ta tamil,
te telugu, tg tajik, th thai, tk turkmen, tl tagalog, tr turkish, tt tatar, uk ukrainian, ur urdu, uz uzbek,
vi vietnamese, yi yiddish, yo yoruba, yue cantonese, zh chinese, zh mandarin
"""
CODES = {name: code for code, name in (entry.split(maxsplit=1) for entry in _TABLE.strip().split(","))}
"""Each language's code, under its names."""

UNSPACED = frozenset("bo ja km lo my th yue zh".split())
"""The languages that are written without spaces between words."""


def code_of(language: str) -> str:
    """The code for a name such as `German`, a locale such as `de-AT`, or a token such as `<|de|>`."""
    name = re.split("[-_]", language.strip("<|> ").lower())[0]
    return CODES.get(name, name)
