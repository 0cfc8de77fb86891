"""Reads a session that was stored in format 1, and removes its files once the log has it.

sessions/<SHA-256 of the key>/     locked with flock by the executor that has it open
    record.jsonl                   prompts as written, exclusions, and results cut short
    <id>.conversation              an empty marker for each conversation that it owns
    corrupt-*/                     what was set aside
conversations/<id>.db, <id>/       the Antigravity harness's files
conversations/<id>/items.jsonl     the OpenAI back end's
"""

from turnfsm.executor.store.format1.files import is_store_folder
from turnfsm.executor.store.format1.migration import Damaged, erase, read, retire

__all__ = ["Damaged", "erase", "is_store_folder", "read", "retire"]
