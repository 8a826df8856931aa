"""Languages by their codes, their names and their scripts."""

import functools
import re

# Scripts that put no spaces between words, as the inside of a class of the `regex` module.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー"


def normal(code: str) -> str:
    """pt-BR for pt_br, and de for deu. What is no code comes back in lowercase."""
    first, *rest = re.split("[-_]", code.strip().lower())
    if len(first) == 3:
        from babel.core import get_global

        first = get_global("language_aliases").get(first, first).partition("_")[0]
    return "-".join([first, *rest])


def base(code: str) -> str:
    """Without a region or a script."""
    return normal(code).partition("-")[0]


def named_by(text: str, spoken: tuple[str, ...]) -> str | None:
    """The language of a code, or of a name in English or in one of the `spoken` languages."""
    names, text = _names(spoken), text.strip().casefold()
    if re.fullmatch(r"[a-z]{2,3}([-_][a-z0-9]{2,4})*", text) and base(text) in names.values():
        return normal(text)
    return names.get(text) or names.get(re.sub(r"\s*\(.*\)$", "", text))


@functools.cache
def _names(spoken: tuple[str, ...]) -> dict[str, str]:
    import babel.localedata

    locales = [
        babel.Locale(code) for code in (*map(base, spoken), "en") if babel.localedata.exists(code)
    ]
    return {
        name.casefold(): normal(code)
        for locale in locales
        for code, name in locale.languages.items()
    }
