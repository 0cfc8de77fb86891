"""Rule 9 in the plainest form: a list of what has happened. It shares no code with the folds.

It is told which turn the host edits, trims or repeats, where an executor has to work that out.
"""

from dataclasses import dataclass, field

from tests.support import assistant, notice, user


@dataclass(eq=False)
class Item:
    kind: str  # prompt, notice, steer, reply or summary
    text: str = ""
    calls: dict[str, str] = field(default_factory=dict)  # each with its outcome
    left_out: str = ""
    cut: bool = False
    heard: bool = False  # the model has answered a request that held it

    @property
    def words(self):
        calls = [f"call:{name}" for name in self.calls]
        return [*self.text.split(), *calls, *(f"result:{told}" for told in self.calls.values())]


class Oracle:
    def __init__(self):
        self.turns = []  # lists of items, each with its prompt first
        self.unfinished = None  # the last turn to run, if it did not complete
        self.rejections = 0

    def visible(self):
        """A summary stands for all before it, but for what was asked in its own turn."""
        found = []
        for turn in self.turns:
            for index, item in enumerate(turn):
                if item.kind == "summary":
                    goes_on = any(later.kind == "reply" for later in turn[index:])
                    asked = [i for i in turn[:index] if i.kind in ("prompt", "notice", "steer")]
                    found = [item, *asked * goes_on]
                else:
                    found.append(item)
        return [item for item in found if not item.left_out]

    def transcript(self, style, turns):
        messages = []
        for turn in turns:
            said = []
            for item in turn:
                is_kept = style["refused"] or not item.left_out
                if item.kind == "reply" and item.text:
                    said.append(assistant(item.text))
                elif is_kept and (item.kind == "prompt" or style.get(item.kind)):
                    said.append((notice if item.kind == "notice" else user)(item.text))
            texts = [message["content"] for message in said if message["role"] == "assistant"]
            if style["joined"] and texts:
                said = [*(m for m in said if m["role"] == "user"), assistant("\n\n".join(texts))]
            messages += said
        return messages

    def forget_summaries(self, after=None):
        """Those that stand for that item, or else all."""
        everything = [item for turn in self.turns for item in turn]
        later = everything[everything.index(after) if after else 0 :]
        for turn in self.turns:
            turn[:] = [item for item in turn if not (item.kind == "summary" and item in later)]

    def to_summarise(self):
        """All but the running turn's prompt, and its last reply with what has come since."""
        turn, visible = self.turns[-1], self.visible()
        kept = [item for item in turn if item.kind == "reply"][-1:] or turn[:1]
        covered = visible[: visible.index(kept[0])]
        asked = [item for item in turn if item.kind != "reply"]
        helps = any(item.kind != "summary" and item not in asked for item in covered)
        return covered if helps else []

    def summarise(self, summary):
        turn = self.turns[-1]
        replies = [index for index, item in enumerate(turn) if item.kind == "reply"]
        if replies:
            turn.insert(replies[-1], summary)
        else:
            self.turns[-2].append(summary)

    def reject(self):
        """What is new goes: of this turn or, at the second rejection in a row, of any."""
        self.rejections += 1
        suspects = [i for i in self.visible() if self.rejections > 1 or i in self.turns[-1]]
        for item in reversed(suspects):
            if item.kind == "reply":
                break
            item.left_out = "rejected" * (item.kind != "summary")
        for reply in [item for item in suspects if item.calls and not item.heard][-1:]:
            reply.calls = dict.fromkeys(reply.calls, "left-out")
