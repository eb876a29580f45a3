"""Seeded damage to a file's bytes, or to the values in its text. CNNPIPE_MUTATIONS sets how much is tried."""

import os
import re

N_MUTATIONS = int(os.environ.get("CNNPIPE_MUTATIONS", 100))
_VALUE = re.compile(rb'"[^"\n]*"|-?\d[\d.e+-]*|\[[^\[\]\n]*\]|\{[^{}\n]*\}|true|false|null')
_ODD_VALUES = b'0 -1 1 2 7 0.5 1e300 -1e18 99999999999 NaN nan inf "" "x" "7" null true [] [0] [[1]] ["x"] {} {"a":1}'


def mutated(content, rng):
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(rng.choice([min(16, len(content)), len(content)]) + 1)
        new = rng.choice([b"", b"\0", b"\0" * 4, b"\xff" * 4, b"0", b"null", b"[", rng.randbytes(1)])
        content[at : at + rng.choice([0, len(new), len(new), len(content)])] = new
    return bytes(content)


def overwritten(content, rng):
    """Every offset stays true, so the damage gets past a binary format's first checks."""
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        content[rng.randrange(min(len(content), 1200))] = rng.choice([0, 1, 2, 3, 127, 255, rng.randrange(256)])
    return bytes(content)


def with_odd_value(content, rng):
    """Still well-formed as a rule, with one value of another type or size."""
    value = rng.choice(list(_VALUE.finditer(content)) + list(re.finditer(rb"-?\d[\d.]*", content)))
    return content[: value.start()] + rng.choice(_ODD_VALUES.split()) + content[value.end() :]
