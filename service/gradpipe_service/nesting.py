"""How deeply JSON nests, measured as it arrives and without parsing it."""

from itertools import accumulate

STEPS = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
IRRELEVANT = bytes(set(range(256)) - {*STEPS, ord('"')})


class DepthGauge:
    def __init__(self) -> None:
        self.deepest = 0
        self._depth = 0
        self._in_string = False
        self._open_escape = b""

    def feed(self, chunk: bytes) -> None:
        text = (self._open_escape + chunk).replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self._open_escape = b"\\" if text.endswith(b"\\") else b""
        # Splitting at the quotes leaves pieces that are in turn outside and inside a string.
        pieces = text.translate(None, IRRELEVANT).split(b'"')
        brackets = b"".join(pieces[self._in_string :: 2])
        self._in_string ^= len(pieces) % 2 == 0
        depths = list(accumulate(map(STEPS.__getitem__, brackets), initial=self._depth))
        self._depth, self.deepest = depths[-1], max(self.deepest, max(depths))
