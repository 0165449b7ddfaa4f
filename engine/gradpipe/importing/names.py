"""The source's names, as identifiers that are each used once."""

import keyword
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

LONGEST_NAME = 200


def identifier(name: str) -> str:
    spelt = "".join(c if f"x{c}".isidentifier() else " " for c in unicodedata.normalize("NFKC", name[-LONGEST_NAME:]))
    spelt = re.sub(" +", "_", spelt.strip()).lstrip("_")
    spelt = spelt if spelt.isidentifier() else f"x{spelt}"
    return f"{spelt}_" if keyword.iskeyword(spelt) or spelt in ("inf", "nan") else spelt


class Names:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self.tried = Counter[str]()

    def claim(self, wanted: str, prefix: str = "") -> str:
        """With a `prefix`, the name that has it is claimed too."""
        stem = name = identifier(wanted)
        while not self.taken.isdisjoint((name, prefix + name)):
            self.tried[stem] += 1
            name = f"{stem}_{self.tried[stem] + 1}"
        self.taken.update((name, prefix + name))
        return name

    def claim_all(self, wanted: Iterable[str]) -> dict[str, str]:
        """Those that are identifiers already have the first choice."""
        return {name: self.claim(name) for name in sorted(dict.fromkeys(wanted), key=lambda n: identifier(n) != n)}
