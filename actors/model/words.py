"""How searches compare words."""

import re
import unicodedata

# Scripts written without spaces, and Hangul, whose words carry their endings: each character is a token.
UNSPACED = re.compile(
    "([\u0e00-\u0eff\u1100-\u11ff\u3005\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af\uf900-\ufaff"
    "\U00020000-\U0003ffff])"
)
_JOINER = "\u034f"
_ACCENTS = re.compile("[\u0300-\u034e\u0350-\u036f]")
# Every combining mark is in this class, as are the two letters that decompose into one.
_LONG_RUN = re.compile(r"(?:[^\w\x00-\x7f]|[\uff9e\uff9f]){30}")
FILLER = frozenset(
    """about after again all also and any are because been before but can could did does for from had has have
    hello her him his how into its just know like more not now our out please said she should some tell than
    thank thanks that the their them then there these they this was were what when where which who why will
    with would yes you your""".split()  # noqa: SIM905
)


def folded(text: str) -> str:
    """Text as it is compared: without case, accents or width."""
    if text.isascii():
        return text.lower()
    # Normalising sorts each run of marks, in quadratic time. A joiner ends a run, as in Unicode's stream-safe format.
    text = _LONG_RUN.sub(rf"\g<0>{_JOINER}", text)
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text))
    return unicodedata.normalize("NFC", bare).replace(_JOINER, "").casefold()
