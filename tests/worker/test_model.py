import subprocess
import sys

GROUP_AFTER_COMPILING = """
from edgewake.core.native.precompiled import KERNELS
from edgewake.schemas.settings import Settings
from edgewake.worker.model import compile_kernels
from tests.core.edge.edge_streams import mixed, with_signals
from tests.core.edge.replication.memory_group import FOUR, Group, disturb

def compiled():
    return {(name, types) for name, kernel in KERNELS.items() for types in kernel.signatures}

compile_kernels(Settings())
before, stream = compiled(), mixed(500, ops=(0.9, 0.04, 0.02, 0.04))
disturb(Group(*FOUR, lists=True, max_nodes=100), with_signals(stream, tagged_adds=False), 1)
print(len(before), *(name for name, _ in compiled() - before))
"""


def test_a_member_of_a_group_never_waits_for_the_compiler(pytestconfig):
    command = [sys.executable, "-c", GROUP_AFTER_COMPILING]
    count, *late = subprocess.check_output(command, text=True, cwd=pytestconfig.rootpath).split()
    assert int(count) > 0
    assert late == []
