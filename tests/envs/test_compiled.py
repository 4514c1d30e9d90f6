import importlib.util

import numba
import pytest

SOURCE = """
from pace_envs.compiled import kernel

@kernel
def scaled(value):
    return value * 0x123456789
"""

DAMAGE = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "garbage": lambda data: data[::-1],
    "zeroed": lambda data: bytes(len(data)),
}


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Load the kernel anew, as another process would. Gives its result for 2, and whether it came from the cache."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    (tmp_path / "own.py").write_text(SOURCE)

    def run():
        spec = importlib.util.spec_from_file_location("own", tmp_path / "own.py")
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module.scaled(2), bool(module.scaled.stats.cache_hits)

    return run


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        *(pytest.param(suffix, DAMAGE[name], id=f"{name} {suffix}") for suffix in ("nbi", "nbc") for name in DAMAGE),
        pytest.param("nbc", lambda data: data.replace(b"\x89\x67\x45\x23", bytes(4)), id="other machine code"),
    ],
)
def test_a_damaged_cache_file_is_replaced(start, tmp_path, suffix, damage):
    assert start() == (2 * 0x123456789, False)
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(damage(file.read_bytes()))
    assert [start(), start()] == [(2 * 0x123456789, False), (2 * 0x123456789, True)]
