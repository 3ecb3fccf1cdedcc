"""Rows of every form, in which each text that a model should see is a marker of its own."""

import json
import random
import re
from typing import Any

from _harness import Row

MARKER = re.compile(r"mark\d+x")


class MarkedRows:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.count = 0

    def marker(self) -> str:
        self.count += 1
        return f"mark{self.count}x"

    def one_in(self, chances: int) -> bool:
        return self.random.randrange(chances) == 0

    def message(self, role: str, in_parts: bool) -> Row:
        content: Any = self.marker()
        if role == "assistant" and self.one_in(8):
            content = f"<think>\n{self.marker()}\n</think>\n\n{content}"
        if in_parts:
            content = [{"type": "text", "text": text} for text in (content, self.marker())]
            if self.one_in(12):
                content.append({"type": "image", "image": self.marker()})
        turn = {"role": role, "content": content}
        if role == "assistant" and self.one_in(5):
            turn[self.random.choice(["reasoning_content", "thinking"])] = self.marker()
        if role == "user" and self.one_in(25):
            turn["name"] = self.marker()
        return turn

    def function(self) -> tuple[Row, Row]:
        """Its schema, and a call of it."""
        name, key = self.marker(), self.marker()
        parameter = {"type": "string", "description": self.marker(), "enum": [self.marker()]}
        parameters = {"type": "object", "properties": {key: parameter}, "required": [key]}
        schema = {"name": name, "description": self.marker(), "parameters": parameters}
        call = {"name": name, "arguments": {key: self.marker()}}
        return {"type": "function", "function": schema}, call

    def chat(self, in_parts: bool) -> Row:
        row: Row = {}
        turns = [self.message("system", in_parts)] if self.one_in(3) else []
        turns.append(self.message("user", in_parts))
        if self.one_in(3):
            tool, call = self.function()
            row["tools"] = [tool]
            calls = [{"id": "call00001", "type": "function", "function": call}]
            turns.append(self.message("assistant", in_parts) | {"tool_calls": calls})
            if not in_parts and self.one_in(2):
                turns[-1]["content"] = ""
            turns.append(self.message("tool", in_parts) | {"tool_call_id": "call00001"})
        elif self.one_in(2):
            turns += [self.message("assistant", in_parts), self.message("user", in_parts)]
        return row | {"messages": [*turns, self.message("assistant", in_parts)]}

    def sharegpt(self) -> Row:
        row: Row = {"system": self.marker()} if self.one_in(2) else {}
        turns = [("human", self.marker())]
        if self.one_in(2):
            tool, call = self.function()
            row["tools"] = json.dumps([tool])
            turns += [("function_call", json.dumps(call)), ("observation", self.marker())]
        turns.append(("gpt", self.marker()))
        return row | {"conversations": [{"from": who, "value": text} for who, text in turns]}

    def row(self, form: str) -> Row:
        if form in ("messages", "parts"):
            row = self.chat(form == "parts")
        elif form == "completion":
            row = self.chat(False)
            *row["prompt"], last = row.pop("messages")
            row["completion"] = [last]
        elif form == "sharegpt":
            row = self.sharegpt()
        else:
            row = {name: self.marker() for name in ("instruction", "input", "output", "system")}
            row["history"] = [[self.marker(), self.marker()]]
        for name in ("chosen", "rejected", "context", "label"):
            if self.one_in(40):
                row[name] = self.marker()
        return row
