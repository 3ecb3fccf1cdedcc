#!/usr/bin/env python3
"""Writes train.jsonl and valid.jsonl beside this file. The two share no name and no thing."""

import json
import random
from pathlib import Path

NAMES = "Ana Ben Chen Dara Eli Farah Gus Hana Ivan Jo Kofi Lena Max Nia Omar Pia".split()
THINGS = """apples books boxes candles cats chairs coins cups dogs eggs hats hens keys lamps lemons maps
nails pens plates rings ropes shells socks spoons stamps stones tickets toys""".split()


def write(file: str, count: int, names: list[str], things: list[str]) -> None:
    draw = random.Random(count)
    with Path(__file__).with_name(file).open("w") as rows:
        for _ in range(count):
            name = draw.choice(names)
            owned = list(zip(draw.sample(range(2, 100), 3), draw.sample(things, 3), strict=True))
            first, second, third = (f"{number} {thing}" for number, thing in owned)
            answer, asked = draw.choice(owned)
            question = f"{name} has {first}, {second} and {third}. How many {asked} are there?"
            print(json.dumps({"prompt": [{"role": "user", "content": question}], "answer": answer}), file=rows)


write("train.jsonl", 120, NAMES[4:], THINGS[8:])
write("valid.jsonl", 24, NAMES[:4], THINGS[:8])
