"""A file's name alone says which file is meant, in an editor's tab or a traceback."""

from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]
FOLDERS = ("benchmarks", "core", "docker", "docs", "helm", "schemas", "tests", "worker")
NAMED_BY_TOOLS = {"__init__.py", "__main__.py", "conftest.py"}


def test_no_two_python_files_share_a_name():
    by_name = defaultdict(list)
    for path in (path for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")):
        by_name[path.name].append(str(path.relative_to(ROOT)))
    assert Path(__file__).name in by_name
    shared = {name: paths for name, paths in by_name.items() if len(paths) > 1}
    assert {name: shared[name] for name in shared.keys() - NAMED_BY_TOOLS} == {}
