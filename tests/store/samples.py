"""The sessions that tests/samples/make_format_1.py stored, and ways to look at their files."""

import hashlib
import tarfile
from pathlib import Path

SAMPLES = Path(__file__).parents[1] / "samples"


def unpack(state, *keys):
    """Makes a state_dir that holds just these sessions."""
    with tarfile.open(SAMPLES / "format-1.tar.xz") as archive:
        names = [folder_of(state, key).name for key in keys]
        members = archive.getmembers()
        own = [Path(m.name) for m in members if Path(m.name).parent.name in names]
        names += [path.stem for path in own if path.suffix == ".conversation"]
        wanted = [m for m in members if m.name.count("/") < 2 or any(n in m.name for n in names)]
        archive.extractall(state, wanted, filter="tar")
    return state


def folder_of(state, key):
    return state / "sessions" / hashlib.sha256(key.encode()).hexdigest()


def conversation_of(state, key):
    (marker,) = folder_of(state, key).glob("*.conversation")
    return state / "conversations" / marker.stem


def old_files(state):
    paths = [path for name in ("sessions", "conversations") for path in (state / name).rglob("*")]
    return {path: path.read_bytes() for path in paths if path.is_file()}
