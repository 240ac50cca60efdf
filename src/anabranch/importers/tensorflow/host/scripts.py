"""The script of a character. RE2 has Unicode's tables, and TensorFlow gives ICU's numbers."""

import sys
from functools import lru_cache

import numpy as np

from anabranch.dataflow.strings import Array
from anabranch.importers.tensorflow.host.declaring import host_op
from anabranch.importers.tensorflow.host.patterns import compiled
from anabranch.support.errors import UnsupportedError

# In the order of their numbers. A dash has no characters, and `Co`, for private use, is "unknown".
_SCRIPTS = """
    Common Inherited Arabic Armenian Bengali Bopomofo Cherokee Coptic Cyrillic Deseret Devanagari
    Ethiopic Georgian Gothic Greek Gujarati Gurmukhi Han Hangul Hebrew Hiragana Kannada Katakana
    Khmer Lao Latin Malayalam Mongolian Myanmar Ogham Old_Italic Oriya Runic Sinhala Syriac Tamil
    Telugu Thaana Thai Tibetan Canadian_Aboriginal Yi Tagalog Hanunoo Buhid Tagbanwa Braille Cypriot
    Limbu Linear_B Osmanya Shavian Tai_Le Ugaritic - Buginese Glagolitic Kharoshthi Syloti_Nagri
    New_Tai_Lue Tifinagh Old_Persian Balinese Batak - Brahmi Cham - - - - Egyptian_Hieroglyphs - - -
    Pahawh_Hmong Old_Hungarian - Javanese Kayah_Li - - Lepcha Linear_A Mandaic -
    Meroitic_Hieroglyphs Nko Old_Turkic Old_Permic Phags_Pa Phoenician Miao - - - - - - Vai -
    Cuneiform - Co Carian - Tai_Tham Lycian Lydian Ol_Chiki Rejang Saurashtra SignWriting Sundanese
    - Meetei_Mayek Imperial_Aramaic Avestan Chakma - Kaithi Manichaean Inscriptional_Pahlavi
    Psalter_Pahlavi - Inscriptional_Parthian Samaritan Tai_Viet - - Bamum Lisu - Old_South_Arabian
    Bassa_Vah Duployan Elbasan Grantha - - Mende_Kikakui Meroitic_Cursive Old_North_Arabian
    Nabataean Palmyrene Khudawadi Warang_Citi - - Mro Nushu Sharada Sora_Sompeng Takri Tangut -
    Anatolian_Hieroglyphs Khojki Tirhuta Caucasian_Albanian Mahajani Ahom Hatran Modi Multani
    Pau_Cin_Hau Siddham Adlam Bhaiksuki Marchen Newa Osage - - - Masaram_Gondi Soyombo
    Zanabazar_Square Dogra Gunjala_Gondi Makasar Medefaidrin Hanifi_Rohingya Sogdian Old_Sogdian
    Elymaic Nyiakeng_Puachue_Hmong Nandinagari Wancho Chorasmian Dives_Akuru Khitan_Small_Script
    Yezidi Cypro_Minoan Old_Uyghur Tangsa Toto Vithkuqi Kawi Nag_Mundari
    """.split()  # noqa: SIM905
_INVALID = -1


@lru_cache(1 << 16)
def _script(point: int) -> int:
    if not 0 <= point <= sys.maxunicode:
        return _INVALID
    character = chr(point).encode(errors="surrogatepass")
    for number, name in enumerate(_SCRIPTS):
        if name != "-" and compiled(rb"\p{%s}" % name.encode()).match(character):
            return number
    # TensorFlow's tables may be newer than RE2's.
    raise UnsupportedError(f"the script of U+{point:04X} is not known")


@host_op("UnicodeScript", "input: int32 -> output: int32")
def script(x: Array) -> Array:
    return np.reshape([*map(_script, x.ravel().tolist())], x.shape)
