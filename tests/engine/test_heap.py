import os
import platform
import subprocess
import sys

import pytest

from reploss.engine import heap

FAULTS_ON_REUSE = """
import resource, runpy, sys
runpy.run_path(sys.argv[1])["keep_freed_memory"]()
for _ in range(2):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    block = b"x" * 2**26
    del block
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators are left alone")
@pytest.mark.parametrize("tuning", [{}, {"MALLOC_ARENA_MAX": "2"}])
def test_a_large_block_is_reused_unless_the_user_has_tuned_malloc(tuning):
    command = [sys.executable, "-c", FAULTS_ON_REUSE, heap.__file__]
    faults = int(subprocess.check_output(command, env={"PATH": os.defpath} | tuning))
    assert (faults > 20) == bool(tuning)
