"""The cache of compiled kernels, mostly in a small package with its own copy of `jit`."""

import gc
import os
import platform
import shutil
import subprocess
import sys

import numba
import pytest

from edgewake.core.native import jit, precompiled

CALLEE = """
from toy.native.jit import routine

@routine
def answer():
    return {}
"""
CALLER = """
from toy.native.jit import lean_kernel
from toy.parts import answer

@lean_kernel
def ask():
    return answer()
"""
PROGRAM = """
from pathlib import Path
from edgewake.core.native import precompiled
from toy.caller import ask

precompiled.FOLDER = Path("precompiled")
print(ask(), len(ask.stats.cache_hits))
"""


@pytest.fixture
def toy(tmp_path):
    """Make a package whose kernel reaches its callee through a third file."""
    root = tmp_path / "toy"
    for folder in ("native", "parts", "spare"):
        (root / folder).mkdir(parents=True)
    shutil.copy(jit.__file__, root / "native")
    (root / "caller.py").write_text(CALLER)
    (root / "parts/__init__.py").write_text("from toy.parts.callee import answer")
    (root / "parts/callee.py").write_text(CALLEE.format(1))
    return root


def run(toy, then="", **variables):
    """Return the kernel's answer in a new process, and whether it came from a cache."""
    env = os.environ | {"NUMBA_CACHE_DIR": str(toy.parent / "kernels")} | variables
    command = [sys.executable, "-Bc", PROGRAM + then]
    output = subprocess.check_output(command, cwd=toy.parent, env=env)
    answer, hits = map(int, output.split())
    return answer, bool(hits)


def test_a_kernel_is_cached_until_a_callee_in_another_file_changes(toy):
    assert [run(toy), run(toy)] == [(1, False), (1, True)]
    callee = toy / "parts/callee.py"
    before = callee.stat()
    callee.write_text(CALLEE.format(2))
    os.utime(callee, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run(toy) == (2, False)


def test_moving_files_compiles_again_though_none_is_edited(toy):
    (toy / "spare/callee.py").write_text(CALLEE.format(2))
    assert run(toy) == (1, False)
    (toy / "parts/callee.py").rename(toy / "parts/old.py")
    (toy / "spare/callee.py").rename(toy / "parts/callee.py")
    assert run(toy) == (2, False)


def test_a_precompiled_kernel_needs_no_writable_cache_and_never_runs_stale(toy):
    run(toy, "precompiled.store()", NUMBA_CPU_NAME=precompiled.level(), NUMBA_CPU_FEATURES="")
    unwritable = {
        "NUMBA_CACHE_DIR": str(toy / "caller.py" / "kernels"),
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
    }
    assert run(toy, **unwritable) == (1, True)
    (toy / "parts/callee.py").write_text(CALLEE.format(2))
    assert run(toy, **unwritable) == (2, False)


@pytest.mark.parametrize(
    ("lacking", "on_x86"),
    [("", "x86-64-v4"), ("avx512vl", "x86-64-v3"), ("fma", "generic"), ("popcnt", "generic")],
)
def test_a_cpu_gets_the_best_level_whose_every_feature_it_has(lacking, on_x86):
    features = {name: name != lacking for needs in precompiled.LEVELS.values() for name in needs}
    expected = on_x86 if platform.machine() == "x86_64" else "generic"
    assert precompiled.best_level(features) == expected


def test_a_kernel_that_fails_to_compile_leaves_numba_and_the_collector_as_they_were():
    before = numba.types.Function.get_call_type
    with pytest.raises(numba.TypingError):
        jit.lean_kernel(lambda number: number.no_such_field)(1)
    assert numba.types.Function.get_call_type is before
    assert gc.isenabled()


@pytest.mark.on_demand
def test_the_model_learns_the_same_floats_freshly_compiled_and_from_the_cache(tmp_path):
    program = """
from edgewake.core import EdgeModel
from tests.core.edge.edge_streams import mixed
model = EdgeModel()
model.learn(*mixed(100_000, ops=(1, 0, 0, 0))[:3])
print(model.digest())
"""
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    fresh, cached = (
        subprocess.check_output([sys.executable, "-c", program], env=env) for _ in range(2)
    )
    assert fresh == cached
