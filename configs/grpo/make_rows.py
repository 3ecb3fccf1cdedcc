#!/usr/bin/env python3
"""Writes train.jsonl and valid.jsonl beside this file. No sum is in both."""

import json
import random
from pathlib import Path

QUESTIONS = ("What is {} + {}?", "Calculate {} + {}.", "Add {} and {}.", "How much is {} plus {}?")

draw = random.Random(0)
sums = [(first, second) for first in range(10, 40) for second in range(2, 10)]
draw.shuffle(sums)
for file, chosen in (("valid.jsonl", sums[:24]), ("train.jsonl", sums[24:144])):
    with Path(__file__).with_name(file).open("w") as rows:
        for index, terms in enumerate(chosen):
            question = {"role": "user", "content": QUESTIONS[index % len(QUESTIONS)].format(*terms)}
            print(json.dumps({"prompt": [question], "answer": sum(terms)}), file=rows)
