"""Mutations that keep lines of JSON parsable, so that a fuzzer gets past the parser."""

import copy
import json

ODD = [
    *(None, True, False, 0, 1, -1, 2, 2**31, 2**63, -(10**30), 10**400, 0.5, -1e308, 1e308),
    *("", " ", "0", "\0", "\ud800", "\u2028", "é" * 300, "{", "{}", "r1", "r2", "t1", "t0", "q1"),
    *([], {}, [[]], [{}], [None], [""], {"type": None}, {"": {}}),
]
_LEADS = b"data: ", b""


def mutate(data, random):
    """Change a few lines, values or bytes."""
    lines = data.split(b"\n")
    for _ in range(random.choice([1, 1, 1, 2, 4])):
        at = random.randrange(len(lines))
        if random.random() < 0.85:
            full = [index for index, line in enumerate(lines) if b"{" in line]
            at = random.choice(full or [at])
            lines[at] = _mutate_line(lines[at], random.choice(lines), random)
        elif random.random() < 0.5:
            lines[at] = _mutate_bytes(lines[at], random)
        else:
            lines[at : at + 1] = random.choice([[b""], [random.choice(lines), lines[at]]])
    return b"\n".join(lines)


def _mutate_bytes(line, random):
    at = random.randint(0, len(line))
    put = random.choice([b"", b"\r", b"\n", b"\xff", b"[" * 2000, b"\xef\xbb\xbf", b"\\", b'"'])
    return line[:at] + put + line[at + random.choice([0, 1, 9, len(line)]) :]


def _parse(line):
    lead = next(each for each in _LEADS if line.startswith(each))
    try:
        return lead, [json.loads(line[len(lead) :])]
    except (ValueError, RecursionError):
        return lead, []


def _places(root):
    places, stack = [], [root]
    while stack:
        holder = stack.pop()
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            if isinstance(holder[key], dict | list):
                stack.append(holder[key])
    return places


def _mutate_line(line, other, random):
    lead, root = _parse(line)
    if not root:
        return _mutate_bytes(line, random)
    places = _places(root)
    donors = places + _places(_parse(other)[1])
    # By field and not by place, or a long history would draw nearly every mutation.
    field = random.choice(list({key: None for _, key in places}))
    holder, key = random.choice([each for each in places if each[1] == field])
    value = holder[key]
    alike = [(h, k) for h, k in donors if type(h[k]) is type(value)]
    try:
        match random.randrange(8):
            case 0 | 1:
                holder[key] = random.choice(ODD)
            case 2 if holder is not root:
                del holder[key]
            case 3 if isinstance(value, int):
                holder[key] = (
                    not value if isinstance(value, bool) else value + random.choice([1, -1])
                )
            case 3 if isinstance(holder, list) and holder is not root:
                holder.insert(key, value)
            case 4 if isinstance(value, dict):
                source, name = random.choice(donors)
                value[str(name)] = copy.deepcopy(source[name])
            case way:
                namesakes = [(h, k) for h, k in donors if k == key and h[k] != value]
                source, name = random.choice((way > 5 and namesakes) or alike)
                holder[key] = copy.deepcopy(source[name])
        return lead + json.dumps(root[0]).encode()
    except RecursionError:
        return line
