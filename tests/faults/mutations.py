"""Small random changes to bytes and to JSON values."""

import copy
import json

NUMBERS = [0, 1, 2, 7, 255, *(2**n + d for n in (16, 31, 32, 40, 62, 63, 64) for d in (-1, 0, 1))]
ODDITIES = [
    *[None, True, False, -1, 0.5, 1e300, float("nan"), float("inf"), 10**30],
    *["", "x", "1", "-1", "..", "/", "\0", "\ud800", "\udcff", "é" * 300, "f" * 32],
    *[[], {}, [[]], [None], [1, 2], {"": 0}],
]

_DEEP = "<deep>"


def mutated_bytes(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 5])):
        # Headers and footers decide the most.
        near = chance.randrange(min(len(data), 64) + 1)
        at = chance.choice([near, len(data) - near, chance.randrange(len(data) + 1)])
        count = chance.choice([1, 2, 4, 8])
        match chance.randrange(6):
            case 0:
                data[at : at + count] = chance.randbytes(count)
            case 1:
                number = chance.choice(NUMBERS) % 256**count
                data[at : at + count] = number.to_bytes(count, chance.choice(["little", "big"]))
            case 2:
                del data[at : chance.choice([at + count, len(data)])]
            case 3:
                data[at:at] = data[chance.randrange(len(data) + 1) :][: 8 * count]
            case _ if at < len(data):
                data[at] ^= 1 << chance.randrange(8)
    return bytes(data)


def mutated_value(value, chance):
    root = [copy.deepcopy(value)]
    for _ in range(chance.choice([1, 1, 1, 2, 4])):
        places = list(_places(root))
        owner, key = chance.choice(places)
        other_owner, other_key = chance.choice(places)
        old, roll = owner[key], chance.random()
        if type(old) is int and roll < 0.7:
            owner[key] = chance.choice([old + chance.randint(-3, 3), chance.choice(NUMBERS)])
        elif isinstance(old, str) and roll < 0.4:
            owner[key] = mutated_bytes(old.encode(errors="replace"), chance).decode("latin-1")
        elif isinstance(old, list) and old and roll < 0.4:
            old.insert(chance.randrange(len(old)), copy.deepcopy(chance.choice(old)))
        elif isinstance(old, dict) and old and roll < 0.4:
            old[str(chance.choice([*ODDITIES, other_key]))] = old.pop(chance.choice(list(old)))
        elif owner is not root and chance.random() < 0.2:
            del owner[key]
        else:
            choices = [chance.choice(ODDITIES)] * 12 + [other_owner[other_key]] * 6 + [_DEEP]
            owner[key] = copy.deepcopy(chance.choice(choices))
    return root[0]


def mutated_json(text, chance):
    if chance.random() < 0.1:
        return mutated_bytes(text, chance)
    return encoded(mutated_value(json.loads(text), chance))


def encoded(value):
    """JSON, with nesting that no encoder would write where a mutation has asked for it."""
    return json.dumps(value).replace(f'"{_DEEP}"', "[" * 5000 + "]" * 5000).encode()


def _places(owner):
    for key in owner if isinstance(owner, dict) else range(len(owner)):
        yield owner, key
        if isinstance(owner[key], dict | list):
            yield from _places(owner[key])
